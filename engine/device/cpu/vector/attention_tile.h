/* What the two passes of attention share: tiles of queries, runs of keys, and their scores.
 *
 * A vector runs across queries, and those of a tile are all heads of a group for some consecutive
 * tokens. So the softmax needs no sums across lanes, a group reads its keys and values once, where
 * they lie, and few masked scores are computed. A single small product serves every step. */
#pragma once

#include "engine/device/cpu/vector/simd.h"
#include "engine/device/lane.h"

enum { VECTORS = REGISTERS / 8, QUERIES = VECTORS * LANES, KEYS = 64 };

/* One number for each query of a tile. */
typedef union {
    Vec vectors[VECTORS];
    Mask integers[VECTORS];
    float lanes[QUERIES];
} Line;

/* A matrix with any strides, so that a transpose costs nothing. */
typedef struct {
    const float *data;
    size_t row_stride, column_stride;
} View;

INLINE View transposed(View view) {
    return (View){view.data, view.column_stride, view.row_stride};
}

/* out[rows, columns] = a[rows, depth] times b[depth, columns], or += with `add`. The rows of `b`
 * are read up to a multiple of QUERIES, or up to 2 * LANES if that is all. */
typedef struct {
    int rows, columns, depth;
    View a;
    const float *b;
    float *out;
    size_t b_stride, out_stride;
    bool add;
} SmallProduct;

void KERNEL(small_product)(SmallProduct product);

typedef struct {
    const AttentionOp *op;
    int count, vectors; /* of queries; an even number that holds them */
    int first_position, last_position;
    Lane keys;               /* the span and its parent: two runs of slots, which here are tokens */
    size_t stride;           /* of qkv */
    size_t key_at, value_at; /* in a token's row of it */
    float scale;             /* of a dot product */
    /* For each query. Those beyond the count have the last one's. */
    int32_t tokens[QUERIES], heads[QUERIES];
    Line positions, slopes, dropout_rows;
} Tile;

INLINE int tile_count(const AttentionOp *op, Span span) {
    return CEIL_DIV(span.length * (op->heads.queries / op->heads.kv_heads), QUERIES);
}

void KERNEL(tile_at)(Tile *tile, const AttentionOp *op, Span span, int kv_head, int index);

/* Where query q is in an array whose tokens are `stride` apart, and its heads `width`. */
INLINE size_t query_at(const Tile *tile, int q, size_t stride, size_t width) {
    return tile->tokens[q] * stride + tile->heads[q] * width;
}

/* Queries' rows in an array that is laid out as qkv or as the output. */
typedef struct {
    float *data;
    size_t stride;
} Rows;

/* lines[d] holds element d of each query's row, times `factor`; zero beyond the last query. */
void KERNEL(read_rows)(Line *lines, const Tile *tile, Rows rows, float factor);
/* The other way, with a factor for each query. */
void KERNEL(write_rows)(Rows rows, const Tile *tile, const Line *lines, const Line *factors,
                        bool add);

/* Consecutive tokens, within one multiple of KEYS positions, that some query of the tile sees. */
typedef struct {
    int position, count;
    size_t key_at, value_at;
} KeyRun;

/* Moves on to the next run, from a zeroed one to the first. False after the last. */
INLINE bool next_run(const Tile *tile, KeyRun *run) {
    int position =
        MAX(run->position + run->count, window_start(tile->first_position, tile->op->window));
    int end =
        position < tile->keys.parent_length ? tile->keys.parent_length : tile->last_position + 1;
    size_t row = lane_slot(&tile->keys, position) * tile->stride;
    *run = (KeyRun){position, MIN(KEYS - position % KEYS, end - position), row + tile->key_at,
                    row + tile->value_at};
    return run->count > 0;
}

INLINE View qkv_view(const Tile *tile, size_t at) {
    return (View){floats(tile->op->qkv) + at, tile->stride, 1};
}

/* out[rows] = a[rows, depth] times b[depth], or += with `add`. */
INLINE void multiply_lines(const Tile *tile, Line *out, int rows, View a, const Line *b, int depth,
                           bool add) {
    KERNEL(small_product)
    ((SmallProduct){rows, tile->vectors * LANES, depth, a, (const float *)b, (float *)out, QUERIES,
                    QUERIES, add});
}

/* scores[key], with minus infinity where a query does not see the key. A cap's derivatives go to
 * `cap_slopes`, if there are both. */
void KERNEL(score_run)(Line *scores, Line *cap_slopes, const Tile *tile, const Line *queries,
                       KeyRun run);

/* What dropout multiplies a weight by. */
INLINE Vec kept(const Tile *tile, int v, int key_position) {
    return dropout_factors(tile->op->dropout.rate, (Bits)tile->dropout_rows.integers[v],
                           (Bits){0} + key_position);
}

/* Into how many parts to cut the work of each span and its children in each key head, so that the
 * largest does not keep the other threads waiting; 0 if it is not worth threads. */
int KERNEL(attention_parts)(const AttentionOp *op);
