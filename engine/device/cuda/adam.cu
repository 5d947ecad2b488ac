/* The gradient's norm, and AdamW. This file is compiled to flush subnormal numbers to zero, as
 * CPU-Adam does. */
#include "engine/device/cuda/pack.cuh"
#include "engine/device/moment_codes.h"

constexpr size_t MOST_SHARES = 1024;

static __global__ void sum_shares(SumSquaresOp op, double *shares) {
    double sum = 0;
    FOR_ARRAY(at, op.count) {
        Pack values = load(op.values, at, left_of(op.count, at));
        sum += total(values * values);
    }
    sum = block_reduce(sum, Add());
    if (threadIdx.x == 0)
        shares[blockIdx.x] = sum;
}

static __global__ void join_shares(const double *shares, int count, double *whole) {
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += WARP)
        sum += shares[i];
    sum = warp_reduce(sum, Add());
    if (threadIdx.x == 0)
        *whole += sum;
}

void cuda_sum_squares(Stream *stream, const SumSquaresOp *op) {
    Grid grid = grid_of_array(op->count, MOST_SHARES);
    double *shares = (double *)cuda_stream(stream)->workspace;
    launch(stream, sum_shares, grid, *op, shares);
    launch(stream, join_shares, {dim3(1), WARP}, shares, (int)grid.blocks.x, op->total);
}

/* The intrinsics keep the compiler from fusing a product into a sum. */
DEVICE void step_one(const AdamStep &s, float gradient, float &first, float &second,
                     float &master) {
    float g = __fmul_rn(gradient, s.gradient_scale);
    first = __fadd_rn(__fmul_rn(first, s.beta1), __fmul_rn(1 - s.beta1, g));
    second = __fadd_rn(__fmul_rn(second, s.beta2), __fmul_rn(__fmul_rn(1 - s.beta2, g), g));
    float spread = __fadd_rn(__fmul_rn(__fsqrt_rn(second), s.second_scale), s.epsilon);
    master = __fsub_rn(__fmul_rn(master, s.keep), __fdiv_rn(__fmul_rn(s.step, first), spread));
}

static __global__ void step(AdamOp op) {
    FOR_ARRAY(at, op.count) {
        int left = left_of(op.count, at);
        Pack gradients = load(op.gradients, at, left), masters = load(op.masters, at, left);
        Pack first = load(op.first, at, left), second = load(op.second, at, left);
        FOR_PACK(i) {
            step_one(op.step, gradients.at[i], first.at[i], second.at[i], masters.at[i]);
        }
        store(op.first, at, left, first);
        store(op.second, at, left, second);
        store(op.masters, at, left, masters);
        if (op.weights.data)
            store(op.weights, at, left, masters);
        if (op.clear)
            store(op.gradients, at, left, Pack{});
    }
}

void cuda_adam(Stream *stream, const AdamOp *op) {
    launch(stream, step, grid_of_array(op->count), *op);
}

/* In 8 bits, a warp takes a block of moments, and each of its threads a pack. */
static_assert(WARP * PACK == MOMENT_BLOCK, "a warp finds a block's scale");
constexpr int CODES = 256, BLOCKS_AT_ONCE = CODES / WARP;

DEVICE Pack load_moments(const MomentBlock &block, const float *book) {
    const uint32_t *words = (const uint32_t *)block.codes + threadIdx.x % WARP * 2;
    Pack moments;
    FOR_PACK(i) {
        moments.at[i] = __fmul_rn(book[words[i / 4] >> (i % 4 * 8) & 0xFF], block.scale);
    }
    return moments;
}

/* The reduction also keeps the new scale from a thread that has yet to read the old one. */
template <MomentKind kind> DEVICE void store_moments(MomentBlock &block, const Pack &moments) {
    float scale = 0;
    FOR_PACK(i) {
        scale = fmaxf(scale, fabsf(moments.at[i]));
    }
    scale = warp_reduce(scale, Larger());
    float inverse = moment_inverse(scale);
    uint32_t codes[2] = {}, *words = (uint32_t *)block.codes + threadIdx.x % WARP * 2;
    FOR_PACK(i) {
        codes[i / 4] |= (uint32_t)moment_encode(kind, __fmul_rn(moments.at[i], inverse))
                        << (i % 4 * 8);
    }
    words[0] = codes[0];
    words[1] = codes[1];
    if (threadIdx.x % WARP == 0)
        block.scale = scale;
}

static __global__ void __launch_bounds__(CODES) step_8bit(Adam8BitOp op) {
    float *first_book = (float *)shared_bytes, *second_book = first_book + CODES;
    first_book[threadIdx.x] = moment_decode(MOMENT_FIRST, threadIdx.x);
    second_book[threadIdx.x] = moment_decode(MOMENT_SECOND, threadIdx.x);
    __syncthreads();
    FOR_ARRAY(at, op.blocks * MOMENT_BLOCK) {
        MomentBlock &first_block = op.first[at / MOMENT_BLOCK];
        MomentBlock &second_block = op.second[at / MOMENT_BLOCK];
        Pack gradients = load(op.gradients, at, PACK), masters = load(op.masters, at, PACK);
        Pack first = load_moments(first_block, first_book);
        Pack second = load_moments(second_block, second_book);
        FOR_PACK(i) {
            step_one(op.step, gradients.at[i], first.at[i], second.at[i], masters.at[i]);
        }
        store_moments<MOMENT_FIRST>(first_block, first);
        store_moments<MOMENT_SECOND>(second_block, second);
        store(op.masters, at, PACK, masters);
        if (op.weights.data)
            store(op.weights, at, PACK, masters);
        if (op.clear)
            store(op.gradients, at, PACK, Pack{});
    }
}

void cuda_adam_8bit(Stream *stream, const Adam8BitOp *op) {
    constexpr size_t MOST_BLOCKS = 4096; /* each works out the code books anew */
    dim3 blocks((unsigned)MIN(CEIL_DIV(op->blocks, BLOCKS_AT_ONCE), MOST_BLOCKS));
    launch(stream, step_8bit, {blocks, CODES, 2 * CODES * sizeof(float)}, *op);
}
