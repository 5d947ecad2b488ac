/* Attention over the KV cache, as two register-tiled products for each block of keys.
 *
 * A row is one query head of one lane. A task has neighbouring rows of one KV head, and reads a
 * block once for each run of them that has the same pages there: the heads of a group, the answers
 * to a prompt, or the tokens of a prompt that is being prefilled.
 *
 * Blocks are counted from the start of a lane's parent and of its own tokens, and every sum runs in
 * order within one element of a vector. So a row's result does not depend on its neighbours. */
#include <float.h>
#include <omp.h>

#include "engine/device/cpu/vector/simd.h"
#include "engine/device/lane.h"
#include "engine/device/scoring.h"

enum {
    KEYS = 4 * KV_PAGE, /* of a block */
    TASK_ROWS = 96,
    TILE_ROWS = 6,
    TILE_VECTORS = LANES == 16 ? 4 : 2,
    TILE_COLUMNS = TILE_VECTORS * LANES,
};

/* What a row, or a run of rows, sees of a block: the keys from `low` to before `high`. */
typedef struct {
    const int32_t *pages;
    int low, high;
    int ahead; /* so many pages follow the block's */
} KeyRange;

typedef struct {
    Vec weights[KEYS / LANES]; /* of the block's keys; their scores at first */
    Vec total;                 /* like `out`, relative to `top`, the highest score so far */
    float top, shrink;         /* the second is what this block multiplies `out` by */
    float slope;
    int distance; /* from the block's first key */
    KeyRange range;
    const Lane *lane;
    const float *query;
    float *out;
} Row;

typedef struct {
    Vec transposed[MAX_HEAD_WIDTH][KEYS / LANES]; /* the block's keys */
    const AttentionDecodeOp *op;
    const float *keys, *values; /* [slots, width] */
    int width;
} Task;

static size_t offset_of_key(const Task *task, const int32_t *pages, int key) {
    return ((size_t)pages[key / KV_PAGE] * KV_PAGE + key % KV_PAGE) * task->width;
}

/* The weights have pushed the cache out to memory. So each tile of the scores asks for a page of
 * the values meanwhile, and each tile of the values for a page of the next keys: a cache line for
 * each step of its loop. With fewer tiles than pages there is no arithmetic to wait behind, and the
 * values from page `early` on are asked for here. */
static void transpose_keys(Task *task, KeyRange range, int early) {
    int width = task->width;
    for (int vector = range.low / LANES; vector * LANES < range.high; vector++) {
        size_t at = offset_of_key(task, range.pages, vector * LANES);
        for (int d = 0; d < width; d += LANES) {
            Vec square[LANES];
            UNROLL
            for (int k = 0; k < LANES; k++) {
                square[k] = load(task->keys + at + k * width + d, width - d);
                if (vector * LANES >= early * KV_PAGE)
                    __builtin_prefetch(task->values + at + k * width + d, 0, 2);
            }
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                task->transposed[d + i][vector] = square[i];
        }
    }
}

INLINE void score_tile(const Task *task, Row *rows, int count, KeyRange range,
                       const float *wanted) {
    for (int first = range.low / TILE_COLUMNS * TILE_VECTORS; first * LANES < range.high;
         first += TILE_VECTORS) {
        Vec sums[TILE_ROWS][TILE_VECTORS] = {0};
        for (int d = 0; d < task->width; d++) {
            __builtin_prefetch(wanted + d * KV_PAGE, 0, 2);
            UNROLL
            for (int r = 0; r < count; r++) {
                UNROLL
                for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] += rows[r].query[d] * task->transposed[d][first + v];
            }
        }
        UNROLL
        for (int r = 0; r < count; r++) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                rows[r].weights[first + v] = sums[r][v];
        }
    }
}

/* Turns scores into weights. A key that the row does not see gets 0, whatever its score. */
INLINE void weigh(Row *row, float scale, float cap) {
    Vec scores[KEYS / LANES], highest = splat(row->top), sum = {0};
    bool sees_all = row->range.low == 0 && row->range.high == KEYS;
    UNROLL
    for (int v = 0; v < KEYS / LANES; v++) {
        Mask key = lane_index() + v * LANES;
        Vec score = row->weights[v] * scale;
        if (cap)
            score = soft_capped(score, cap);
        if (row->slope)
            score -= row->slope * __builtin_convertvector(row->distance - key, Vec);
        if (!sees_all)
            score = choose(key < row->range.low, splat(-FLT_MAX),
                           choose(key < row->range.high, score, splat(-FLT_MAX)));
        scores[v] = score;
        highest = larger(score, highest);
    }
    float top = largest_lane(highest);
    UNROLL
    for (int v = 0; v < KEYS / LANES; v++)
        sum += row->weights[v] = exponential(scores[v] - top);
    row->shrink = top > row->top ? expf(row->top - top) : 1;
    row->total = row->total * row->shrink + sum;
    row->top = top;
}

/* `vectors` of each row's result, from column `d` on, of which `left` exist. */
INLINE void mix_columns(const Task *task, Row *rows, int count, KeyRange range, int d, int vectors,
                        int left, const float *wanted) {
    Vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (int r = 0; r < count; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r][v] = load(rows[r].out + d + v * LANES, left) * rows[r].shrink;
    }
    for (int k = range.low; k < range.high;) {
        const float *value = task->values + offset_of_key(task, range.pages, k) + d;
        for (int end = MIN(range.high, (k / KV_PAGE + 1) * KV_PAGE); k < end;
             k++, value += task->width) {
            __builtin_prefetch(wanted + d * KV_PAGE + k * vectors * LANES * KV_PAGE / KEYS, 0, 2);
            UNROLL
            for (int r = 0; r < count; r++) {
                float weight = ((const float *)rows[r].weights)[k];
                UNROLL
                for (int v = 0; v < vectors; v++)
                    sums[r][v] += weight * load(value + v * LANES, left);
            }
        }
    }
    UNROLL
    for (int r = 0; r < count; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            store(rows[r].out + d + v * LANES, left, sums[r][v]);
    }
}

INLINE void mix_tile(const Task *task, Row *rows, int count, KeyRange range, const float *wanted) {
    int d = 0;
    for (; d + TILE_COLUMNS <= task->width; d += TILE_COLUMNS)
        mix_columns(task, rows, count, range, d, TILE_VECTORS, LANES, wanted);
    for (; d + LANES <= task->width; d += LANES)
        mix_columns(task, rows, count, range, d, 1, LANES, wanted);
    if (d < task->width)
        mix_columns(task, rows, count, range, d, 1, task->width - d, wanted);
}

typedef enum { SCORES, VALUES } Product;

/* The page that a tile asks for; or where there is none, memory that is at hand. */
static const float *page_wanted(Product product, const Task *task, KeyRange range, int tile) {
    if (product == SCORES && tile * KV_PAGE < range.high)
        return task->values + offset_of_key(task, range.pages, tile * KV_PAGE);
    if (product == VALUES && tile < range.ahead)
        return task->keys + offset_of_key(task, range.pages, KEYS + tile * KV_PAGE);
    return (const float *)task->transposed;
}

/* In tiles of about equal height, each of which has its own code. */
INLINE void multiply(Product product, const Task *task, Row *rows, int count, KeyRange range) {
    for (int tile = 0, tiles = CEIL_DIV(count, TILE_ROWS); tile < tiles; tile++) {
        int height = CEIL_DIV(count, tiles - tile);
        const float *wanted = page_wanted(product, task, range, tile);
        UNROLL
        for (int fixed = 1; fixed <= TILE_ROWS; fixed++) {
            if (fixed == height && product == SCORES)
                score_tile(task, rows, fixed, range, wanted);
            if (fixed == height && product == VALUES)
                mix_tile(task, rows, fixed, range, wanted);
        }
        rows += height;
        count -= height;
    }
}

static void attend_to_block(Task *task, Row *rows, int count, KeyRange range) {
    AttentionScoring scoring = task->op->scoring;
    float scale = scoring_scale(scoring, task->op->heads);
    transpose_keys(task, range, count / TILE_ROWS);
    multiply(SCORES, task, rows, count, range);
    for (int r = 0; r < count; r++)
        weigh(&rows[r], scale, scoring.cap);
    multiply(VALUES, task, rows, count, range);
}

/* Points the row at the block that starts `first` tokens into its lane's own, or into its parent.
 * False if that is past their end. */
static bool point_at_block(const AttentionDecodeOp *op, Row *row, bool own, int first) {
    const Lane *lane = row->lane;
    int position = lane_position(lane), start = first + (own ? lane->parent_length : 0);
    int left = (own ? position + 1 : lane->parent_length) - start;
    row->distance = position - start;
    row->range = (KeyRange){.low = MAX(0, window_start(position, op->window) - start),
                            .high = MIN(KEYS, left),
                            .ahead = left > KEYS ? CEIL_DIV(MIN(left - KEYS, KEYS), KV_PAGE) : 0};
    if (left > 0)
        row->range.pages = op->cache.page_table + lane_slot(lane, start) / KV_PAGE;
    return left > 0;
}

/* Widens a run's range by one more row's, unless they differ in a page. */
static bool join(KeyRange *run, KeyRange next) {
    if (next.low >= next.high)
        return false;
    for (int page = 0; page * KV_PAGE < MIN(run->high, next.high); page++)
        if (run->pages[page] != next.pages[page])
            return false;
    int low = MIN(run->low, next.low);
    *run = next.high > run->high ? next : *run;
    run->low = low;
    return true;
}

static void attend(Task *task, Row *rows, int count, bool own) {
    for (int first = 0;; first += KEYS) {
        bool any = false;
        for (int r = 0; r < count; r++)
            any |= point_at_block(task->op, &rows[r], own, first);
        if (!any)
            return;
        for (int r = 0, end = 1; r < count; r = end++) {
            KeyRange run = rows[r].range;
            if (run.low >= run.high)
                continue;
            while (end < count && join(&run, rows[end].range))
                end++;
            attend_to_block(task, rows + r, end - r, run);
        }
    }
}

static void start_row(const AttentionDecodeOp *op, Row *row, size_t lane, int head) {
    Heads heads = op->heads;
    Buf sinks = op->scoring.sinks;
    *row = (Row){.total = {sinks.data ? 1 : 0},
                 .top = sinks.data ? load_weights(sinks, head, 1)[0] : -FLT_MAX,
                 .slope = scoring_slope(op->scoring, heads, head),
                 .lane = &op->lanes[lane],
                 .query = floats(op->qkv) + lane * heads_qkv_width(heads) + head * heads.width,
                 .out = floats(op->out) + (lane * heads.queries + head) * heads.width};
    memset(row->out, 0, heads.width * sizeof(float));
}

/* Of a KV head's rows, which are numbered lane by lane. */
static void run_task(const AttentionDecodeOp *op, int kv_head, int first, int count) {
    Heads heads = op->heads;
    int group = heads.queries / heads.kv_heads, width = heads.width;
    size_t head_size = (size_t)op->cache.slots * width;
    Row rows[TASK_ROWS];
    Task task;
    task.op = op;
    task.keys = floats(op->cache.data) + kv_head * head_size;
    task.values = task.keys + heads.kv_heads * head_size;
    task.width = width;
    memset(task.transposed, 0, width * sizeof *task.transposed);
    for (int r = 0; r < count; r++)
        start_row(op, &rows[r], (first + r) / group, kv_head * group + (first + r) % group);
    attend(&task, rows, count, false);
    attend(&task, rows, count, true);
    for (const Row *row = rows; row < rows + count; row++) {
        float total = sum_lanes(row->total);
        for (int d = 0; d < width; d += LANES)
            store(row->out + d, width - d, load(row->out + d, width - d) / total);
    }
}

/* Tasks are as large as leaves two for each thread. A prefill's last ones take longest, so they go
 * first. */
void KERNEL(attention_decode)(Stream *stream UNUSED, const AttentionDecodeOp *op) {
    Heads heads = op->heads;
    int group = heads.queries / heads.kv_heads, rows = op->count * group;
    int parts = CEIL_DIV(2 * omp_get_max_threads(), heads.kv_heads);
    int each = MIN(TASK_ROWS, CEIL_DIV(op->count, parts) * group);
    size_t cached = (size_t)op->cache.slots * heads.kv_heads * heads.width;
#pragma omp parallel for collapse(2) schedule(dynamic) if (WORTH_THREADS(cached))
    for (int kv_head = 0; kv_head < heads.kv_heads; kv_head++)
        for (int part = CEIL_DIV(rows, each) - 1; part >= 0; part--)
            run_task(op, kv_head, part * each, MIN(each, rows - part * each));
}
