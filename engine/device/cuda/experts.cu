/* A mixture's rows: the products of decoding, gpt-oss's activation, and the sum for each token. */
#include "engine/device/cuda/row_tile.cuh"

static __global__ void expert_product(ExpertProductOp op, Buf addend) {
    RowTile tile = own_row_tile(op);
    if (tile.rows == 0)
        return;

    Buf b = buf_at(op.b, tile.expert * op.b_stride + (size_t)tile.column * op.k);
    float sums[TILE_ROWS][TILE_COLUMNS] = {};
    for (int at = threadIdx.x % WARP * PACK; at < op.k; at += WARP * PACK) {
        Bits raw[TILE_COLUMNS];
        Pack weights[TILE_COLUMNS];
        FOR_UNROLLED(c, TILE_COLUMNS) {
            raw[c] = fetch(b, (size_t)c * op.k + at, tile.column + c < op.n ? op.k - at : 0);
        }
        FOR_UNROLLED(c, TILE_COLUMNS) {
            weights[c] = widen(raw[c], b.type);
        }
        FOR_UNROLLED(r, TILE_ROWS) {
            if (r >= tile.rows)
                break;
            Pack input = load(op.a, (size_t)(tile.first + r) * op.k + at, op.k - at);
            FOR_UNROLLED(c, TILE_COLUMNS) {
                FOR_PACK(i) {
                    sums[r][c] = fmaf(input.at[i], weights[c].at[i], sums[r][c]);
                }
            }
        }
    }
    store_row_tile(op, tile, sums, addend);
}

void cuda_expert_product(Stream *stream, const ExpertProductOp *op) {
    Buf addend = op->add ? op->out : Buf{};
    if (type_is_quantized(op->b.type))
        cuda_quantized_rows(stream, op, addend);
    else
        launch(stream, expert_product, {row_tile_grid(op), PRODUCT_WARPS * WARP}, *op, addend);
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
