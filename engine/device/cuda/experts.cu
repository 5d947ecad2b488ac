/* A mixture's rows: the products of decoding, gpt-oss's activation, and the sum for each token. */
#include "engine/device/cuda/pack.cuh"

constexpr int TILE_ROWS = 4, TILE_COLUMNS = 4, PRODUCT_WARPS = 4;

/* A warp computes a tile, and reads each of its weights once. Tiles start at multiples of TILE_ROWS
 * and wherever the expert changes; the blocks of all other rows leave. */
static __global__ void expert_product(ExpertProductOp op) {
    int first = blockIdx.x, expert = op.row_experts[first], lane = threadIdx.x % WARP, rows = 1;
    int column = (blockIdx.y * PRODUCT_WARPS + threadIdx.x / WARP) * TILE_COLUMNS;
    if (column >= op.n || (first % TILE_ROWS && op.row_experts[first - 1] == expert))
        return;
    while ((first + rows) % TILE_ROWS && first + rows < op.rows &&
           op.row_experts[first + rows] == expert)
        rows++;

    Buf b = buf_at(op.b, expert * op.b_stride + (size_t)column * op.k);
    float sums[TILE_ROWS][TILE_COLUMNS] = {};
    for (int at = lane * PACK; at < op.k; at += WARP * PACK) {
        Bits raw[TILE_COLUMNS];
        Pack weights[TILE_COLUMNS];
        FOR_UNROLLED(c, TILE_COLUMNS) {
            raw[c] = fetch(b, (size_t)c * op.k + at, column + c < op.n ? op.k - at : 0);
        }
        FOR_UNROLLED(c, TILE_COLUMNS) {
            weights[c] = widen(raw[c], b.type);
        }
        FOR_UNROLLED(r, TILE_ROWS) {
            if (r >= rows)
                break;
            Pack input = load(op.a, (size_t)(first + r) * op.k + at, op.k - at);
            FOR_UNROLLED(c, TILE_COLUMNS) {
                FOR_PACK(i) {
                    sums[r][c] = fmaf(input.at[i], weights[c].at[i], sums[r][c]);
                }
            }
        }
    }

    float own = 0; /* the lanes divide the tile's elements */
    FOR_UNROLLED(r, TILE_ROWS) {
        if (r >= rows)
            break;
        FOR_UNROLLED(c, TILE_COLUMNS) {
            float sum = warp_reduce(sums[r][c], Add());
            own = lane == r * TILE_COLUMNS + c ? sum : own;
        }
    }
    column += lane % TILE_COLUMNS;
    if (lane / TILE_COLUMNS >= rows || column >= op.n)
        return;
    size_t at = (size_t)(first + lane / TILE_COLUMNS) * op.out_stride + column;
    own += load(op.bias, expert * op.bias_stride + column, 1).at[0];
    store_element(op.out, at, op.add ? own + load(op.out, at, 1).at[0] : own);
}

void cuda_expert_product(Stream *stream, const ExpertProductOp *op) {
    if (type_is_quantized(op->b.type)) {
        cuda_quantized_rows(stream, op, op->add ? op->out : Buf{});
        return;
    }
    dim3 blocks(op->rows, CEIL_DIV(op->n, PRODUCT_WARPS * TILE_COLUMNS));
    launch(stream, expert_product, {blocks, PRODUCT_WARPS * WARP}, *op);
}

DEVICE float logistic(float x) {
    return 1 / (1 + __expf(-x));
}

/* A pack of `out` has its pairs in two packs of `in`. NaN passes the clamps. */
template <bool BACKWARD> static __global__ void clamped_glu(ClampedGluBackwardOp back) {
    const ClampedGluOp &op = back.forward;
    size_t count = (size_t)op.rows * op.width;
    FOR_ARRAY(at, count) {
        int left = left_of(count, at);
        Pack in[2] = {load(op.in, 2 * at, 2 * left), load(op.in, 2 * at + PACK, 2 * left - PACK)};
        Pack out = BACKWARD ? load(back.d_out, at, left) : Pack{};
        FOR_PACK(i) {
            float &g = in[2 * i / PACK].at[2 * i % PACK],
                  &v = in[2 * i / PACK].at[2 * i % PACK + 1];
            float gate = g > op.limit ? op.limit : g, open = logistic(op.alpha * gate);
            float value = v > op.limit ? op.limit : v < -op.limit ? -op.limit : v;
            if (BACKWARD) {
                float d = out.at[i] * open;
                g = gate == g ? d * (1 + op.alpha * gate * (1 - open)) * (value + 1) : 0;
                v = value == v ? d * gate : 0;
            } else {
                out.at[i] = gate * open * (value + 1);
            }
        }
        if (BACKWARD) {
            store(back.d_in, 2 * at, 2 * left, in[0]);
            store(back.d_in, 2 * at + PACK, 2 * left - PACK, in[1]);
        } else {
            store(op.out, at, left, out);
        }
    }
}

void cuda_clamped_glu(Stream *stream, const ClampedGluOp *op) {
    launch(stream, clamped_glu<false>, grid_of_array((size_t)op->rows * op->width),
           ClampedGluBackwardOp{*op, {}, {}});
}

void cuda_clamped_glu_backward(Stream *stream, const ClampedGluBackwardOp *op) {
    launch(stream, clamped_glu<true>, grid_of_array((size_t)op->forward.rows * op->forward.width),
           *op);
}

DEVICE float weight_of(const float *weights, size_t row, bool gated) {
    return !weights ? 1 : gated ? logistic(weights[row]) : weights[row];
}

static __global__ void combine(CombineOp op) {
    int column = grid_column(), left = op.width - column;
    size_t token = blockIdx.x, at = token * op.width + column;
    if (left <= 0)
        return;
    Pack sum = {};
    for (int j = 0; j < op.chosen; j++) {
        size_t row = op.places ? op.places[token * op.chosen + j] : token;
        sum = sum +
              load(op.rows, row * op.width + column, left) * weight_of(op.weights, row, op.gated);
    }
    store(op.out, at, left, sum + load(op.addend, at, left));
}

void cuda_combine(Stream *stream, const CombineOp *op) {
    launch(stream, combine, grid_of_packs(op->tokens, op->width), *op);
}

static __global__ void combine_backward(CombineBackwardOp op) {
    size_t row = blockIdx.x, token = op.row_tokens ? op.row_tokens[row] : row;
    float weight = weight_of(op.weights, row, op.gated), sum = 0;
    for (int column = threadIdx.x * PACK; column < op.width; column += blockDim.x * PACK) {
        int left = op.width - column;
        Pack d_out = load(op.d_out, token * op.width + column, left);
        sum += total(d_out * load(op.rows, row * op.width + column, left));
        store(op.rows, row * op.width + column, left, d_out * weight);
    }
    sum = block_reduce(sum, Add());
    if (threadIdx.x == 0)
        op.d_weights[row] = op.gated ? sum * weight * (1 - weight) : sum;
}

void cuda_combine_backward(Stream *stream, const CombineBackwardOp *op) {
    launch(stream, combine_backward, grid_of_rows(op->count, op->width, 256), *op);
}
