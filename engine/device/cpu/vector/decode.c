/* Attention of one new token over the KV cache. A vector runs along the head. */
#include <float.h>

#include "engine/device/cpu/vector/simd.h"
#include "engine/device/lane.h"

enum { KEYS = 64 };

static void attend(const AttentionDecodeOp *op, size_t row, int head) {
    Heads heads = op->heads;
    int width = heads.width, kv_head = head / (heads.queries / heads.kv_heads);
    size_t head_size = (size_t)op->cache.slots * width;
    const Lane *lane = &op->lanes[row];
    const float *query = floats(op->qkv) + row * heads_qkv_width(heads) + head * width;
    const float *keys = floats(op->cache.data) + kv_head * head_size;
    const float *values = keys + heads.kv_heads * head_size;

    /* `mixed` and `total` are kept relative to the highest score so far. */
    float mixed[MAX_HEAD_WIDTH] = {0}, weights[KEYS] = {0};
    float top = -FLT_MAX, total = 0, scale = 1 / sqrtf(width);
    int end = lane_position(lane) + 1;
    for (int first = window_start(end - 1, op->window); first < end; first += KEYS) {
        int count = MIN(KEYS, end - first);
        float highest = top;
        for (int k = 0; k < count; k++) {
            weights[k] =
                dot(query, keys + (size_t)lane_slot(lane, first + k) * width, width) * scale;
            highest = MAX(highest, weights[k]);
        }
        float shrink = expf(top - highest);
        Vec sum = {0};
        for (int k = 0; k < count; k += LANES) {
            Vec weight = keep_first(exponential(load(weights + k, LANES) - highest), count - k, 0);
            store(weights + k, LANES, weight);
            sum += weight;
        }
        top = highest;
        total = total * shrink + sum_lanes(sum);
        for (int d = 0; d < width; d += LANES)
            store(mixed + d, LANES, load(mixed + d, LANES) * shrink);
        for (int k = 0; k < count; k++)
            add_scaled(mixed, weights[k], values + (size_t)lane_slot(lane, first + k) * width,
                       width);
    }
    float *out = floats(op->out) + (row * heads.queries + head) * width;
    for (int d = 0; d < width; d += LANES)
        store(out + d, width - d, load(mixed + d, LANES) / total);
}

void KERNEL(attention_decode)(Stream *stream UNUSED, const AttentionDecodeOp *op) {
    Heads heads = op->heads;
    int group = heads.queries / heads.kv_heads;
    size_t cached = (size_t)op->cache.slots * heads.kv_heads * heads.width;
#pragma omp parallel for collapse(2) schedule(dynamic) if (WORTH_THREADS(cached))
    for (int row = 0; row < op->count; row++)
        for (int kv_head = 0; kv_head < heads.kv_heads; kv_head++)
            for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
                attend(op, row, head);
}
