/* Quantized matrices: products of few rows, which unpack in registers, and panels for cuBLAS. Eight
 * threads share a block of weights, and each takes every eighth element, which is one word of it.
 */
#include "engine/device/cuda/row_tile.cuh"
#include "engine/device/quantized.h"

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

static __global__ void multiply_rows(IN_PLACE ExpertProductOp op, Buf addend) {
    const float *table = share_table(op.b.type);
    RowTile tile = own_row_tile(op);
    if (tile.rows == 0)
        return;

    Buf b = expert_matrix(&op, tile.expert);
    int lane = threadIdx.x % WARP, word = lane % NIBBLE_WORDS;
    float sums[TILE_ROWS][TILE_COLUMNS] = {};
    for (int at = lane / NIBBLE_WORDS * QUANT_BLOCK; at < op.k; at += WARP * PACK) {
        Pack weights[TILE_COLUMNS];
        FOR_UNROLLED(c, TILE_COLUMNS) {
            size_t b_row = min(tile.column + c, op.n - 1);
            weights[c] = unpack(matrix_at(b, b_row * op.k + at), word, table);
        }
        FOR_UNROLLED(r, TILE_ROWS) {
            if (r >= tile.rows)
                break;
            Buf a = buf_at(op.a, (size_t)(tile.first + r) * op.k + at + word);
            FOR_PACK(i) {
                float input = load_element(a, i * NIBBLE_WORDS);
                FOR_UNROLLED(c, TILE_COLUMNS) {
                    sums[r][c] = fmaf(input, weights[c].at[i], sums[r][c]);
                }
            }
        }
    }
    store_row_tile(op, tile, sums, addend);
}

void cuda_quantized_rows(Stream *stream, const ExpertProductOp *op, Buf addend) {
    launch(stream, multiply_rows, {row_tile_grid(op), PRODUCT_WARPS * WARP, TABLE_BYTES}, *op,
           addend);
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
