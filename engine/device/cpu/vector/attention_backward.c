/* Attention's backward pass, which finds each tile's weights again.
 *
 * Gradients are summed in place, so no two threads may have the same queries or the same keys. A
 * span with its children is therefore cut into interleaved parts of queries, and as many of keys.
 * In each round, every part of queries meets another part of keys. */
#include "engine/device/cpu/vector/attention_tile.h"

typedef struct {
    int index, count;
} Part;

/* The tile's rows side by side, for the products in which a vector runs along the head. */
typedef struct {
    float data[QUERIES * MAX_HEAD_WIDTH];
    size_t stride;
} Copy;

static void copy_rows(Copy *copy, const Tile *tile, Rows rows, float factor) {
    int width = tile->op->heads.width;
    copy->stride = width <= 2 * LANES ? 2 * LANES : CEIL_DIV(width, QUERIES) * QUERIES;
    for (int q = 0; q < tile->count; q++) {
        const float *row = rows.data + query_at(tile, q, rows.stride, width);
        for (int d = 0; d < (int)copy->stride; d += LANES)
            store(copy->data + q * copy->stride + d, LANES,
                  d < width ? load(row + d, width - d) * factor : splat(0));
    }
}

/* to[key] += the sum over queries of weights[key][query] * rows[query] */
static void add_to_keys(float *to, const Tile *tile, const Line *weights, int keys,
                        const Copy *rows) {
    KERNEL(small_product)
    ((SmallProduct){keys,
                    tile->op->heads.width,
                    tile->count,
                    {(const float *)weights, QUERIES, 1},
                    rows->data,
                    to,
                    rows->stride,
                    tile->stride,
                    .add = true});
}

/* From scores to weights, and from the weights' gradients to the scores'. */
INLINE void through_softmax(Line *scores, Line *gradients, const Tile *tile, KeyRun run,
                            const Line *normalizer, const Line *mean_gradient, bool drops) {
    for (int v = 0; v < tile->vectors; v++) {
        Vec shift = normalizer->vectors[v], mean = mean_gradient->vectors[v];
        for (int k = 0; k < run.count; k++) {
            Vec weight = exponential(scores[k].vectors[v] - shift);
            Vec factor = drops ? kept(tile, v, run.position + k) : splat(1);
            scores[k].vectors[v] = weight * factor;
            gradients[k].vectors[v] = weight * (gradients[k].vectors[v] * factor - mean);
        }
    }
}

static bool next_run_of(const Tile *tile, Part keys, KeyRun *run) {
    while (next_run(tile, run))
        if (run->position / KEYS % keys.count == keys.index)
            return true;
    return false;
}

static void tile_backward(const AttentionBackwardOp *back, const Tile *tile, Part keys) {
    KeyRun run = {0};
    if (!next_run_of(tile, keys, &run))
        return;
    const AttentionOp *op = tile->op;
    int width = op->heads.width;
    float *d_qkv = floats(back->d_qkv);
    Rows query_rows = {floats(op->qkv), tile->stride};
    Rows d_out_rows = {floats(back->d_out), (size_t)op->heads.queries * width};
    Line queries[MAX_HEAD_WIDTH], d_out[MAX_HEAD_WIDTH], d_queries[MAX_HEAD_WIDTH];
    Line weights[KEYS], d_scores[KEYS], cap_slopes[KEYS], normalizer, mean_d_weight, scales;
    Copy query_copy, d_out_copy;
    copy_rows(&query_copy, tile, query_rows, tile->scale);
    copy_rows(&d_out_copy, tile, d_out_rows, 1);
    KERNEL(read_rows)(queries, tile, query_rows, tile->scale);
    KERNEL(read_rows)(d_out, tile, d_out_rows, 1);
    memset(d_queries, 0, width * sizeof *d_queries);
    for (int q = 0; q < QUERIES; q++) {
        normalizer.lanes[q] = op->normalizers[query_at(tile, q, op->heads.queries, 1)];
        mean_d_weight.lanes[q] = back->scratch[query_at(tile, q, op->heads.queries, 1)];
        scales.lanes[q] = tile->scale;
    }

    do {
        KERNEL(score_run)(weights, cap_slopes, tile, queries, run);
        multiply_lines(tile, d_scores, run.count, qkv_view(tile, run.value_at), d_out, width,
                       false);
        if (op->dropout.rate > 0)
            through_softmax(weights, d_scores, tile, run, &normalizer, &mean_d_weight, true);
        else
            through_softmax(weights, d_scores, tile, run, &normalizer, &mean_d_weight, false);
        for (int k = 0; k < run.count && op->scoring.cap; k++)
            for (int v = 0; v < tile->vectors; v++)
                d_scores[k].vectors[v] *= cap_slopes[k].vectors[v];
        add_to_keys(d_qkv + run.value_at, tile, weights, run.count, &d_out_copy);
        add_to_keys(d_qkv + run.key_at, tile, d_scores, run.count, &query_copy);
        multiply_lines(tile, d_queries, width, transposed(qkv_view(tile, run.key_at)), d_scores,
                       run.count, true);
    } while (next_run_of(tile, keys, &run));
    KERNEL(write_rows)((Rows){d_qkv, tile->stride}, tile, d_queries, &scales, true);
}

/* Of span `root` and its children. */
static void family_backward(const AttentionBackwardOp *back, int root, int kv_head, Part queries,
                            Part keys) {
    const AttentionOp *op = &back->forward;
    int turn = 0;
    for (int s = root; s < op->span_count && (s == root || op->spans[s].parent == root); s++)
        for (int index = 0; index < tile_count(op, op->spans[s]); index++) {
            if (turn++ % queries.count != queries.index)
                continue;
            Tile tile;
            KERNEL(tile_at)(&tile, op, op->spans[s], kv_head, index);
            tile_backward(back, &tile, keys);
        }
}

/* Clears its gradients, and leaves in the scratch each query's mean of its weights' gradients. */
static void start_token(const AttentionBackwardOp *back, size_t token) {
    const AttentionOp *op = &back->forward;
    size_t width = op->heads.width, stride = heads_qkv_width(op->heads);
    memset(floats(back->d_qkv) + token * stride, 0, stride * sizeof(float));
    for (size_t row = token * op->heads.queries; row < (token + 1) * op->heads.queries; row++)
        back->scratch[row] =
            dot(floats(back->d_out) + row * width, floats(op->out) + row * width, (int)width);
}

/* A vector runs across heads. */
static void sinks_backward(const AttentionBackwardOp *back) {
    const AttentionOp *op = &back->forward;
    size_t heads = op->heads.queries;
    for (size_t h = 0; h < heads; h += LANES) {
        ptrdiff_t left = heads - h;
        Vec sinks = load_weights(op->scoring.sinks, h, left), sum = {0};
        for (size_t at = h; at < op->tokens * heads; at += heads)
            sum += exponential(sinks - load(op->normalizers + at, left)) *
                   load(back->scratch + at, left);
        store(back->d_sinks + h, left, load(back->d_sinks + h, left) - sum);
    }
}

void KERNEL(attention_backward)(Stream *stream UNUSED, const AttentionBackwardOp *back) {
    const AttentionOp *op = &back->forward;
    int wanted = KERNEL(attention_parts)(op), parts = MAX(wanted, 1);
#pragma omp parallel if (wanted)
    {
#pragma omp for schedule(static)
        for (int token = 0; token < op->tokens; token++)
            start_token(back, token);
        for (int round = 0; round < parts; round++) {
#pragma omp for collapse(3) schedule(dynamic)
            for (int root = 0; root < op->span_count; root++)
                for (int kv_head = 0; kv_head < op->heads.kv_heads; kv_head++)
                    for (int part = 0; part < parts; part++)
                        if (op->spans[root].parent < 0)
                            family_backward(back, root, kv_head, (Part){part, parts},
                                            (Part){(part + round) % parts, parts});
        }
    }
    if (back->d_sinks)
        sinks_backward(back);
}
