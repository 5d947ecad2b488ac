/* Packed causal attention, tile by tile, with no array of tokens by tokens. */
#include <float.h>

#include "engine/device/cpu/vector/attention_tile.h"

/* Turns a run's scores into weights. They, `mixed` and `total` are relative to the highest score so
 * far, which is `top`. */
static void weigh_run(Line *weights, const Tile *tile, KeyRun run, Line *mixed, Line *top,
                      Line *total) {
    for (int v = 0; v < tile->vectors; v++) {
        Vec highest = top->vectors[v], other = highest; /* two chains, for their latency */
        for (int k = 0; k < run.count; k += 2) {
            highest = larger(weights[k].vectors[v], highest);
            other = larger(weights[MIN(k + 1, run.count - 1)].vectors[v], other);
        }
        highest = larger(highest, other);
        Vec shrink = exponential(top->vectors[v] - highest), sum = total->vectors[v] * shrink;
        for (int d = 0, width = tile->op->heads.width; d < width; d++)
            mixed[d].vectors[v] *= shrink;
        for (int k = 0; k < run.count; k++)
            sum += weights[k].vectors[v] = exponential(weights[k].vectors[v] - highest);
        for (int k = 0; k < run.count && tile->op->dropout.rate > 0; k++)
            weights[k].vectors[v] *= kept(tile, v, run.position + k);
        top->vectors[v] = highest;
        total->vectors[v] = sum;
    }
}

static void tile_forward(const Tile *tile) {
    const AttentionOp *op = tile->op;
    int width = op->heads.width;
    Line queries[MAX_HEAD_WIDTH], mixed[MAX_HEAD_WIDTH], weights[KEYS], top, total;
    KERNEL(read_rows)(queries, tile, (Rows){floats(op->qkv), tile->stride}, tile->scale);
    memset(mixed, 0, width * sizeof *mixed);
    Buf sinks = op->scoring.sinks;
    for (int q = 0; q < QUERIES; q++) {
        top.lanes[q] = sinks.data ? load_weights(sinks, tile->heads[q], 1)[0] : -FLT_MAX;
        total.lanes[q] = sinks.data ? 1 : 0;
    }

    for (KeyRun run = {0}; next_run(tile, &run);) {
        KERNEL(score_run)(weights, NULL, tile, queries, run);
        weigh_run(weights, tile, run, mixed, &top, &total);
        multiply_lines(tile, mixed, width, transposed(qkv_view(tile, run.value_at)), weights,
                       run.count, true);
    }

    for (int q = 0; q < tile->count; q++)
        op->normalizers[query_at(tile, q, op->heads.queries, 1)] =
            top.lanes[q] + logf(total.lanes[q]);
    for (int v = 0; v < tile->vectors; v++)
        total.vectors[v] = 1 / total.vectors[v];
    KERNEL(write_rows)
    ((Rows){floats(op->out), (size_t)op->heads.queries * width}, tile, mixed, &total, false);
}

void KERNEL(attention)(Stream *stream UNUSED, const AttentionOp *op) {
    int wanted = KERNEL(attention_parts)(op), parts = MAX(wanted, 1);
#pragma omp parallel for collapse(3) schedule(dynamic) if (wanted)
    for (int s = 0; s < op->span_count; s++)
        for (int kv_head = 0; kv_head < op->heads.kv_heads; kv_head++)
            for (int part = 0; part < parts; part++)
                for (int index = part; index < tile_count(op, op->spans[s]); index += parts) {
                    Tile tile;
                    KERNEL(tile_at)(&tile, op, op->spans[s], kv_head, index);
                    tile_forward(&tile);
                }
}
