/* Which copy of a program gets which request, and when. */
#include "reward/checker_pool.h"
#include "tests/support/support.h"

enum { JOBS = 3 };

/* Each copy does `action` for a line, which it counts in $n. */
static CheckerPool *start(int copies, const char *action) {
    CheckerPool *pool;
    CheckerOptions options = {
        lasting_text("cd '%s'; n=0; while read -r line; do n=$((n + 1)); %s; done",
                     scratch_path("."), action),
        .timeout = 60, .workers = copies};
    assert_ok(checker_pool_open(&pool, &options, false, JOBS));
    assert_ok(checker_pool_start(pool));
    return pool;
}

static void expect_all(CheckerPool *pool, bool continued) {
    for (int job = 0; job < JOBS; job++)
        checker_pool_expect(pool, job, continued);
}

static void submit(CheckerPool *pool, int job) {
    text_printf(checker_pool_request(pool, job), "{%d}\n", job);
    checker_pool_submit(pool, job);
}

static const char *reply_to(CheckerPool *pool, int job) {
    Str reply;
    assert_ok(checker_pool_wait(pool, job, &reply));
    return lasting_text("%s", reply.bytes);
}

TEST(a_lone_copy_answers_in_order_and_before_the_round_is_whole) {
    CheckerPool *pool = start(1, "echo $n $line");
    expect_all(pool, false);
    submit(pool, 2);
    submit(pool, 0);
    assert_string_equal(reply_to(pool, 0), "1 {0}");
    submit(pool, 1);
    assert_string_equal(reply_to(pool, 2), "3 {2}");
    assert_string_equal(reply_to(pool, 1), "2 {1}");
    checker_pool_close(pool);
}

/* No copy answers its first line until all have one. */
TEST(copies_work_at_once_and_keep_their_episodes) {
    CheckerPool *pool =
        start(JOBS, "echo >>busy; until [ $(wc -l <busy) -ge 3 ]; do sleep 0.01; done; echo $$");
    const char *copies[JOBS];
    expect_all(pool, false);
    for (int job = 0; job < JOBS; job++)
        submit(pool, job);
    for (int job = 0; job < JOBS; job++)
        copies[job] = reply_to(pool, job);
    for (int round = 0; round < 4; round++) {
        expect_all(pool, true);
        for (int job = JOBS - 1; job >= 0; job--) {
            submit(pool, job);
            assert_string_equal(reply_to(pool, job), copies[job]);
        }
    }
    checker_pool_close(pool);
}

TEST(a_failure_does_not_wait_for_a_copy_that_hangs) {
    CheckerPool *pool = start(2, "[ $line = {0} ] || exit 3");
    expect_all(pool, false);
    for (int job = 0; job < JOBS; job++)
        submit(pool, job);
    assert_fails(checker_pool_wait(pool, 0, &(Str){0}), ERR_CHECKER, "exited with status 3");
    assert_false(checker_pool_cancel(pool));
    checker_pool_close(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_copy_answers_in_order_and_before_the_round_is_whole),
        cmocka_unit_test(copies_work_at_once_and_keep_their_episodes),
        cmocka_unit_test(a_failure_does_not_wait_for_a_copy_that_hangs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
