/* The least work of an op, by which --profile judges its time. */
#include "engine/device/cost.h"
#include "tests/support/support.h"

TEST(attention_counts_what_a_span_sees_of_its_parent_within_the_window) {
    const Span spans[] = {{0, 3, -1}, {3, 2, 0}, {5, 1, 0}};
    AttentionBackwardOp op = {.forward = {(Heads){1, 1, 1}, .tokens = 6, .span_count = 3, spans}};
    assert_near(cost_on_host(OP_attention, &op.forward).flops, 4 * (1 + 2 + 3 + 4 + 5 + 4), 0);
    op.forward.window = 2;
    assert_near(cost_on_host(OP_attention_backward, &op).flops, 10 * (1 + 5 * 2), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_counts_what_a_span_sees_of_its_parent_within_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
