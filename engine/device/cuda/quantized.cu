/* Quantized matrices: products of few rows, which unpack in registers, and panels for cuBLAS. Eight
 * threads share a block of weights, and each takes every eighth element, which is one word of it.
 */
#include "engine/device/cuda/pack.cuh"
#include "engine/device/quantized.h"

constexpr int TILE_ROWS = 4, TILE_COLUMNS = 4, PRODUCT_WARPS = 4;
constexpr size_t TABLE_BYTES = NIBBLE_VALUES * sizeof(float);
static_assert(PACK * NIBBLE_WORDS == QUANT_BLOCK, "a pack for each word");

/* In shared memory, where threads that want different entries do not wait for each other. */
DEVICE const float *share_table(DataType type) {
    float *table = (float *)shared_bytes;
    if (threadIdx.x < NIBBLE_VALUES)
        table[threadIdx.x] = nibble_values(type)[threadIdx.x];
    __syncthreads();
    return table;
}

/* Elements word, word + 8, ... of a block. */
DEVICE Pack unpack(Buf block, int word, const float *table) {
    const ByteBlock *bytes = (const ByteBlock *)block.data;
    const NibbleBlock *nibbles = (const NibbleBlock *)block.data;
    Pack pack;
    if (block.type == TYPE_INT8)
        FOR_PACK(i) {
            pack.at[i] = bytes->codes[word + i * NIBBLE_WORDS] * bytes->scale;
        }
    else
        FOR_PACK(i) {
            pack.at[i] = table[nibbles->words[word] >> 4 * i & 15] *
                         nibble_scale(nibbles, block.type, i * NIBBLE_WORDS);
        }
    return pack;
}

DEVICE int expert_of(const ExpertProductOp &op, int row) {
    return op.row_experts ? op.row_experts[row] : 0;
}

/* A warp computes a tile. Tiles start as those of experts.cu do. */
static __global__ void multiply_rows(IN_PLACE ExpertProductOp op, Buf addend) {
    const float *table = share_table(op.b.type);
    int first = blockIdx.x, expert = expert_of(op, first), lane = threadIdx.x % WARP, rows = 1;
    int column = (blockIdx.y * PRODUCT_WARPS + threadIdx.x / WARP) * TILE_COLUMNS;
    if (column >= op.n || (first % TILE_ROWS && expert_of(op, first - 1) == expert))
        return;
    while ((first + rows) % TILE_ROWS && first + rows < op.rows &&
           expert_of(op, first + rows) == expert)
        rows++;

    Buf b = expert_matrix(&op, expert);
    int word = lane % NIBBLE_WORDS;
    float sums[TILE_ROWS][TILE_COLUMNS] = {};
    for (int at = lane / NIBBLE_WORDS * QUANT_BLOCK; at < op.k; at += WARP * PACK) {
        Pack weights[TILE_COLUMNS];
        FOR_UNROLLED(c, TILE_COLUMNS) {
            size_t b_row = min(column + c, op.n - 1);
            weights[c] = unpack(matrix_at(b, b_row * op.k + at), word, table);
        }
        FOR_UNROLLED(r, TILE_ROWS) {
            if (r >= rows)
                break;
            Buf a = buf_at(op.a, (size_t)(first + r) * op.k + at + word);
            FOR_PACK(i) {
                float input = load_element(a, i * NIBBLE_WORDS);
                FOR_UNROLLED(c, TILE_COLUMNS) {
                    sums[r][c] = fmaf(input, weights[c].at[i], sums[r][c]);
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
    store_element(op.out, at, own + load(addend, at, 1).at[0]);
}

void cuda_quantized_rows(Stream *stream, const ExpertProductOp *op, Buf addend) {
    dim3 blocks(op->rows, CEIL_DIV(op->n, PRODUCT_WARPS * TILE_COLUMNS));
    launch(stream, multiply_rows, {blocks, PRODUCT_WARPS * WARP, TABLE_BYTES}, *op, addend);
}

static __global__ void dequantize(Buf to, Buf from, int width, int stride) {
    const float *table = share_table(from.type);
    size_t row = blockIdx.x;
    int column = grid_column() / QUANT_BLOCK * QUANT_BLOCK, word = threadIdx.x % NIBBLE_WORDS;
    if (column >= width)
        return;
    Pack pack = unpack(matrix_at(from, row * stride + column), word, table);
    FOR_PACK(i) {
        store_element(to, row * width + column + word + i * NIBBLE_WORDS, pack.at[i]);
    }
}

void cuda_dequantize(Stream *stream, Buf to, Buf from, int rows, int width, int stride) {
    Grid grid = grid_of_packs(rows, width);
    grid.shared = TABLE_BYTES;
    launch(stream, dequantize, grid, to, from, width, stride);
}
