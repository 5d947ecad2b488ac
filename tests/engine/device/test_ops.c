/* Every build of the kernels against the reference ops, and the check against planted faults. */
#include "engine/device/check.h"
#include "engine/device/cpu/kernels.h"
#include "tests/support/lazy_device.h"
#include "tests/support/models.h"

void install_sixteen_lanes(Device *device);

enum { ROUNDS = 40 };

static Device *cpu(CpuKernels kernels) {
    Device *device;
    if (!cpu_supports(kernels))
        skip();
    assert_ok(cpu_device_create(kernels, &device));
    return device;
}

static void check(Device *device) {
    assert_ok(device_check(device, 0, ROUNDS));
    device->destroy(device);
}

TEST(avx512_kernels_match_their_twins) {
    check(cpu(KERNELS_AVX512));
}

TEST(avx2_kernels_match_their_twins) {
    check(cpu(KERNELS_AVX2));
}

TEST(portable_kernels_match_their_twins) {
    check(cpu(KERNELS_PORTABLE));
}

TEST(kernels_of_sixteen_lanes_match_their_twins) {
    Device *device = cpu(KERNELS_PORTABLE);
    install_sixteen_lanes(device);
    check(device);
}

TEST(the_lazy_device_passes_the_check) {
    check(lazy_device_create());
}

static void norm_with_a_nan(Stream *stream, const NormOp *op) {
    reference_norm(stream, op);
    floats(op->out)[1] = NAN;
}

static void norm_slightly_off(Stream *stream, const NormOp *op) {
    reference_norm(stream, op);
    floats(op->out)[1] += 1e-3f;
}

static void norm_that_overruns(Stream *stream, const NormOp *op) {
    reference_norm(stream, op);
    floats(op->out)[op->rows * op->width] = 0;
}

static void norm_that_spoils_its_input(Stream *stream, const NormOp *op) {
    reference_norm(stream, op);
    floats(op->in)[0] += 1;
}

TEST(the_check_catches_a_faulty_kernel) {
    void (*const faults[])(Stream *, const NormOp *) = {
        norm_with_a_nan, norm_slightly_off, norm_that_overruns, norm_that_spoils_its_input};
    Device *device = cpu(KERNELS_PORTABLE);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        device->ops.norm = faults[i];
        assert_fails(device_check(device, 0, 1), ERR_NUMERIC, "a wrong norm");
        assert_contains(status_message(), "--cpu_kernels");
    }
    device->destroy(device);
}

static float widened(uint16_t bits, DataType type) {
    float value;
    type_widen(&value, &bits, type, 1);
    return value;
}

static uint16_t narrowed(float value, DataType type) {
    uint16_t bits;
    type_narrow(&bits, type, &value, 1);
    return bits;
}

TEST(sixteen_bit_types_have_their_standard_values) {
    assert_near(widened(0x3C00, TYPE_F16), 1, 0);
    assert_near(widened(0xFBFF, TYPE_F16), -65504, 0);
    assert_near(widened(0x0001, TYPE_F16), 0x1p-24, 0);
    assert_near(widened(0xC049, TYPE_BF16), -3.140625, 0);
    assert_true(isinf(widened(narrowed(65520, TYPE_F16), TYPE_F16)));
    assert_true(isnan(widened(narrowed(NAN, TYPE_F16), TYPE_F16)));
    assert_true(isnan(widened(narrowed(NAN, TYPE_BF16), TYPE_BF16)));
}

/* Each value and each midpoint of neighbours, through the host's conversion and the kernels'. */
static void check_rounding(Stream *stream, DataType type, uint16_t first, uint16_t last) {
    static float values[1 << 16], zeros[3][1 << 16], back[1 << 16];
    static uint16_t halves[1 << 16];
    int count = 0;
    for (uint16_t bits = first; bits < last; bits++) {
        float low = widened(bits, type), middle = low + (widened(bits + 1, type) - low) / 2;
        assert_int_equal(narrowed(low, type), bits);
        assert_int_equal(narrowed(nextafterf(middle, 0), type), bits);
        assert_int_equal(narrowed(middle, type), bits + bits % 2);
        values[count++] = -low;
        values[count++] = middle;
    }
    op_adam(stream, (AdamOp){count,
                             {.keep = 1, .epsilon = 1},
                             zeros[0],
                             values,
                             zeros[1],
                             zeros[2],
                             .weights = {halves, type}});
    op_gather(stream,
              (LookupOp){1, count, 0, 1, &(int32_t){0}, {halves, type}, .rows = buf_f32(back)});
    for (int i = 0; i < count; i++) {
        assert_int_equal(halves[i], narrowed(values[i], type));
        assert_near(back[i], widened(halves[i], type), 0);
    }
}

TEST(narrowing_rounds_to_nearest_and_ties_to_even) {
    Runtime *runtime;
    assert_ok(runtime_create((RuntimeOptions){0}, &runtime));
    check_rounding(runtime->streams.compute, TYPE_F16, 0x0001, 0x7BFF);
    check_rounding(runtime->streams.compute, TYPE_BF16, 0x0800,
                   0x7F7F); /* fp32 subnormals count as zero */
    runtime_destroy(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(avx512_kernels_match_their_twins),
        cmocka_unit_test(avx2_kernels_match_their_twins),
        cmocka_unit_test(portable_kernels_match_their_twins),
        cmocka_unit_test(kernels_of_sixteen_lanes_match_their_twins),
        cmocka_unit_test(the_lazy_device_passes_the_check),
        cmocka_unit_test(the_check_catches_a_faulty_kernel),
        cmocka_unit_test(sixteen_bit_types_have_their_standard_values),
        cmocka_unit_test(narrowing_rounds_to_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
