/* Matrix products and attention at sizes that the cases of the op table are too small for: several
 * blocks, several runs of k, and more threads than there are tiles. */
#include <omp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "base/random.h"
#include "engine/device/cpu/cpu.h"
#include "engine/device/cpu/kernels.h"
#include "tests/support/support.h"

enum { POOL = 1 << 22, STRIDE = 1031, MANY_THREADS = 64 };

/* Sixteenths, which every type holds and whose sums are exact; and numbers that round. */
static float exact[POOL], inexact[POOL];

static int fill_pools(void **state UNUSED) {
    for (size_t i = 0; i < POOL; i++) {
        exact[i] = (float)(random_mix(i) % 33) / 16 - 1;
        inexact[i] = (float)(2 * random_uniform(random_mix(i)) - 1);
    }
    return 0;
}

static CpuStream *open_cpu(CpuKernels kernels) {
    Device *device;
    Stream *stream;
    if (!cpu_supports(kernels))
        skip();
    cpu_use_threads(MANY_THREADS);
    assert_ok(cpu_device_create(kernels, &device));
    assert_ok(device->stream_create(device, STREAM_COMPUTE, &stream));
    cpu_use_threads(2);
    return (CpuStream *)stream;
}

static CpuStream *open_bf16(bool as_with_amx) {
    CpuStream *stream = open_cpu(KERNELS_AVX512);
    if (!stream->has_bf16)
        skip();
    stream->has_amx = as_with_amx; /* oneDNN then takes the best instructions that there are */
    return stream;
}

static void close_cpu(CpuStream *stream) {
    Device *device = (Device *)stream->base.device;
    device->stream_destroy(&stream->base);
    device->destroy(device);
}

static void *copy_as(DataType type, const float *values, size_t count) {
    float *copy;
    assert_ok(ALLOC(copy, count));
    type_narrow(copy, type, values, count);
    return copy;
}

/* The reference computes only every `spacing`th row. */
static void check_product(CpuStream *stream, MatmulOp op, bool add, int spacing) {
    size_t size = (size_t)op.m * STRIDE;
    float *actual = copy_as(TYPE_F32, exact + 3, size),
          *expected = copy_as(TYPE_F32, exact + 3, size);
    op.a = buf_f32(exact + 1);
    op.a_stride = (op.form == MATMUL_TN ? op.m : op.k) + 2;
    op.b.data = copy_as(op.b.type, exact + 2, (size_t)op.n * op.k);
    op.bias = op.form == MATMUL_NT && op.m % 2 ? op.b : (Buf){0};
    op.out = buf_f32(actual), op.addend = add ? op.out : (Buf){0}, op.out_stride = STRIDE;
    op_matmul(&stream->base, op);
    for (size_t r = (op.m - 1) % spacing; r < (size_t)op.m; r += spacing) {
        MatmulOp row = op;
        row.m = 1, row.a = buf_at(op.a, op.form == MATMUL_TN ? r : r * op.a_stride);
        row.out = buf_f32(expected + r * STRIDE), row.addend = add ? row.out : (Buf){0};
        reference_matmul(&stream->base, &row);
        for (size_t at = r * STRIDE; at < (r + 1) * STRIDE; at++)
            assert_near(actual[at], expected[at], 0);
    }
    free(actual), free(expected), free(op.b.data);
}

static void check_products(CpuStream *stream, bool in_bf16) {
    static const int sizes[][3] = {{65, 311, 801},  {201, 29, 640}, {71, 13, 9},
                                   {10, 311, 1601}, {7, 890, 130},  {299, 150, 129},
                                   {130, 1000, 611}};
    static const int threads[] = {1, 2, 3, MANY_THREADS, 2};
    for (int i = 0; i < 4 * (int)COUNT_OF(sizes); i++) {
        const int *size = sizes[i / 4];
        MatmulOp op = {i % 4 % 3,
                       size[0] + i % 3,
                       size[1],
                       size[2],
                       .use = i % 4 == 3 ? MATMUL_DECODE : MATMUL_BATCH,
                       .allows_bf16 = in_bf16};
        op.b.type = op.form == MATMUL_TN ? TYPE_F32 : in_bf16 ? TYPE_BF16 : (DataType)(i % 3);
        cpu_use_threads(threads[i % COUNT_OF(threads)]);
        check_product(stream, op, i / 2 % 3, op.m * op.n > 1 << 14 ? 7 : 1);
    }
    close_cpu(stream);
}

TEST(avx512_products_are_exact) {
    check_products(open_cpu(KERNELS_AVX512), false);
}

TEST(avx2_products_are_exact) {
    check_products(open_cpu(KERNELS_AVX2), false);
}

TEST(portable_products_are_exact) {
    check_products(open_cpu(KERNELS_PORTABLE), false);
}

TEST(bf16_products_are_exact) {
    check_products(open_bf16(false), true);
}

TEST(the_librarys_bf16_products_are_exact) {
    check_products(open_bf16(true), true);
}

TEST(bf16_products_round_their_inputs_to_the_nearest) {
    enum { M = 40, N = 128, K = 200 };
    CpuStream *stream = open_bf16(false);
    static float rounded[M * K], actual[M * N], expected[M * N];
    void *a = copy_as(TYPE_BF16, inexact, M * K), *b = copy_as(TYPE_BF16, exact, N * K);
    type_widen(rounded, a, TYPE_BF16, M * K);
    for (MatmulUse use = MATMUL_BATCH; use <= MATMUL_DECODE; use++) {
        MatmulOp op = {MATMUL_NT,
                       M,
                       N,
                       K,
                       buf_f32(inexact),
                       {b, TYPE_BF16},
                       buf_f32(actual),
                       .a_stride = K,
                       .out_stride = N,
                       use,
                       .allows_bf16 = true};
        op_matmul(&stream->base, op);
        op.a = buf_f32(rounded), op.out = buf_f32(expected);
        reference_matmul(&stream->base, &op);
        for (int i = 0; i < M * N; i++)
            assert_near(actual[i], expected[i], 3e-5);
    }
    free(a), free(b);
    close_cpu(stream);
}

TEST(in_generation_a_row_does_not_depend_on_the_others) {
    enum { M = 70, N = 131, K = 1700 };
    CpuStream *stream = open_cpu(KERNELS_AUTO);
    static float whole[M * N], part[M * N];
    for (int i = 0; i < 4; i++) {
        DataType type = i % 2 ? TYPE_BF16 : TYPE_F32;
        MatmulOp op = {MATMUL_NT,
                       M,
                       N,
                       K,
                       buf_f32(inexact),
                       {copy_as(type, inexact + 5, N * K), type},
                       buf_f32(whole),
                       .a_stride = K,
                       .out_stride = N,
                       i / 2 ? MATMUL_DECODE : MATMUL_PREFILL,
                       .allows_bf16 = true};
        op_matmul(&stream->base, op);
        for (int first = 0, rows = 1; first < M; first += op.m, rows = 2 * rows + 1) {
            op.m = MIN(rows, M - first);
            op.a = buf_f32(inexact + first * K), op.out = buf_f32(part + first * N);
            op_matmul(&stream->base, op);
        }
        assert_memory_equal(part, whole, sizeof whole);
        free(op.b.data);
    }
    close_cpu(stream);
}

static _Thread_local intptr_t own_stack;
static atomic_int frames, stray_frames;

static void count_frame(int number UNUSED) {
    frames++;
    stray_frames += own_stack && labs(own_stack - (intptr_t)__builtin_frame_address(0)) > 1 << 20;
}

TEST(no_signal_is_handled_on_the_heap_during_the_librarys_product) {
    enum { M = 128, N = 128, K = 4096, SIGNALS = 100 };
    CpuStream *stream = open_bf16(true);
    static float out[M * N];
#pragma omp parallel
    own_stack = (intptr_t)__builtin_frame_address(0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_frame}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 200}, {.tv_usec = 200}}, NULL);
    while (frames < SIGNALS && stray_frames == 0)
        op_matmul(&stream->base,
                  (MatmulOp){MATMUL_TN, M, N, K, buf_f32(exact), buf_f32(exact), buf_f32(out),
                             .a_stride = M, .out_stride = N, .allows_bf16 = true});
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_int_equal(stray_frames, 0);
    close_cpu(stream);
}

TEST(long_attention_matches_its_twin_however_it_is_divided) {
    enum {
        TOKENS = 420,
        QUERIES = 6,
        WIDTH = 40,
        OUT = TOKENS * QUERIES * WIDTH,
        QKV = OUT / 6 * 10
    };
    static const Span spans[] = {{0, 150, -1}, {150, 100, 0}, {250, 3, 0}, {253, 167, -1}};
    static const int threads[] = {2, 5, MANY_THREADS};
    static struct { float out[OUT], d_qkv[QKV], normalizers[TOKENS * QUERIES]; } results[2];
    static float scratch[TOKENS * QUERIES];
    CpuStream *stream = open_cpu(KERNELS_AUTO);
    for (int i = 0; i < (int)COUNT_OF(threads); i++) {
        cpu_use_threads(threads[i]);
        for (int own = 0; own < 2; own++) {
            AttentionBackwardOp op = {{{QUERIES, 2, WIDTH},
                                       .window = i == 1 ? 70 : 0,
                                       TOKENS,
                                       COUNT_OF(spans),
                                       spans,
                                       .qkv = buf_f32(inexact),
                                       buf_f32(results[own].out),
                                       results[own].normalizers},
                                      buf_f32(exact),
                                      buf_f32(results[own].d_qkv),
                                      .scratch = scratch};
            const Ops *ops = &stream->base.device->ops;
            (own ? ops->attention : reference_attention)(&stream->base, &op.forward);
            (own ? ops->attention_backward : reference_attention_backward)(&stream->base, &op);
        }
        for (int at = 0; at < OUT; at++)
            assert_near(results[1].out[at], results[0].out[at], 3e-5);
        for (int at = 0; at < QKV; at++)
            assert_near(results[1].d_qkv[at], results[0].d_qkv[at], 3e-5);
    }
    close_cpu(stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(avx512_products_are_exact),
        cmocka_unit_test(avx2_products_are_exact),
        cmocka_unit_test(portable_products_are_exact),
        cmocka_unit_test(bf16_products_are_exact),
        cmocka_unit_test(the_librarys_bf16_products_are_exact),
        cmocka_unit_test(bf16_products_round_their_inputs_to_the_nearest),
        cmocka_unit_test(in_generation_a_row_does_not_depend_on_the_others),
        cmocka_unit_test(no_signal_is_handled_on_the_heap_during_the_librarys_product),
        cmocka_unit_test(long_attention_matches_its_twin_however_it_is_divided),
    };
    return cmocka_run_group_tests(tests, fill_pools, NULL);
}
