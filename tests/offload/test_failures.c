/* A fault at the swap's Nth system call, for every N of a whole training run: it is retried, or the
 * run ends with an error. It never ends with other weights. */
#include "orchestrator/selftest.h"
#include "tests/support/support.h"
#include "tests/swap/faults.h"

/* The arguments FIRST STRIDE choose the calls. The long tests run enough copies to try them all. */
static long first = 1, stride = 53;

static void sweep(Fault fault) {
    Selftest test = {scratch_path("."), .far = TIER_SWAP};
    const unsigned weights_and_optimizer = 3;
    uint64_t expected, actual;
    long nth = first;
    assert_ok(selftest_digest(&test, TRIAL_SFT, TYPE_BF16, 0, &expected));
    for (;; nth += stride) {
        faults_arm(fault, nth, false);
        Status status =
            selftest_digest(&test, TRIAL_SFT, TYPE_BF16, weights_and_optimizer, &actual);
        if (!faults_disarm())
            break;
        if (fault_is_fatal(fault)) {
            assert_int_equal(status, ERR_SYSTEM);
            assert_contains(status_message(), "swap");
        } else if (status != OK || actual != expected) {
            FAIL_TEST("%s at call %ld changed the result: %s", fault_names[fault], nth,
                      status_message());
        }
    }
    print_message("%s: swept up to call %ld\n", fault_names[fault], nth);
    assert_below(first, nth);
}

TEST(no_fault_of_the_swap_ends_in_wrong_weights) {
    for (Fault fault = 0; fault < FAULT_COUNT; fault++)
        sweep(fault);
}

int main(int argc, char **argv) {
    if (argc == 3) {
        first = strtol(argv[1], NULL, 10);
        stride = strtol(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_fault_of_the_swap_ends_in_wrong_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
