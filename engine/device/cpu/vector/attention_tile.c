#include "engine/device/cpu/vector/attention_tile.h"

#include <omp.h>

#include "engine/device/scoring.h"

enum { PRODUCT_ROWS = 6 };

_Static_assert(MAX_HEAD_WIDTH % LANES == 0, "rows are transposed in whole squares");

/* `rows` and `vectors` are constants after inlining. */
INLINE void multiply_rows(const SmallProduct *p, int row, int rows, int vectors) {
    const float *a = p->a.data + row * p->a.row_stride, *b = p->b;
    float *out = p->out + row * p->out_stride;
    Vec sums[PRODUCT_ROWS][VECTORS] = {0};
    for (int k = 0; k < p->depth; k++, a += p->a.column_stride, b += p->b_stride) {
        Vec right[VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            right[v] = load(b + v * LANES, LANES);
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] += a[r * p->a.row_stride] * right[v];
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++) {
        int left = p->columns - v * LANES;
        if (left <= 0)
            break;
        UNROLL
        for (int r = 0; r < rows; r++) {
            float *to = out + r * p->out_stride + v * LANES;
            store(to, left, p->add ? sums[r][v] + load(to, left) : sums[r][v]);
        }
    }
}

INLINE void multiply_columns(const SmallProduct *p, int vectors) {
    int r = 0;
    for (; r + PRODUCT_ROWS <= p->rows; r += PRODUCT_ROWS)
        multiply_rows(p, r, PRODUCT_ROWS, vectors);
    if (r + 4 <= p->rows) { /* what six leaves of the usual widths, and of whole runs of keys */
        multiply_rows(p, r, 4, vectors);
        r += 4;
    }
    for (; r + 2 <= p->rows; r += 2)
        multiply_rows(p, r, 2, vectors);
    if (r < p->rows)
        multiply_rows(p, r, 1, vectors);
}

void KERNEL(small_product)(SmallProduct p) {
    for (; p.columns > 0; p.columns -= QUERIES, p.b += QUERIES, p.out += QUERIES) {
        if (VECTORS > 2 && p.columns > 2 * LANES)
            multiply_columns(&p, VECTORS);
        else
            multiply_columns(&p, 2);
    }
}

void KERNEL(tile_at)(Tile *tile, const AttentionOp *op, Span span, int kv_head, int index) {
    Heads heads = op->heads;
    Span parent = span.parent < 0 ? (Span){0} : op->spans[span.parent];
    int group = heads.queries / heads.kv_heads, first = index * QUERIES;
    int count = MIN(QUERIES, span.length * group - first);
    *tile = (Tile){
        .op = op,
        .count = count,
        .vectors = CEIL_DIV(count, 2 * LANES) * 2,
        .first_position = parent.length + first / group,
        .last_position = parent.length + (first + count - 1) / group,
        .keys = {.parent_slot = parent.start,
                 .parent_length = parent.length,
                 .first_slot = span.start},
        .stride = heads_qkv_width(heads),
        .key_at = (heads.queries + kv_head) * heads.width,
        .value_at = (heads.queries + heads.kv_heads + kv_head) * heads.width,
        .scale = scoring_scale(op->scoring, heads),
    };
    for (int q = 0, offset = first / group, member = first % group; q < QUERIES; q++) {
        int token = tile->tokens[q] = span.start + offset;
        int head = tile->heads[q] = kv_head * group + member;
        tile->positions.integers[q / LANES][q % LANES] = parent.length + offset;
        tile->slopes.lanes[q] = scoring_slope(op->scoring, heads, head);
        if (op->dropout.rate > 0)
            tile->dropout_rows.integers[q / LANES][q % LANES] =
                (int32_t)dropout_row(op->dropout.seeds[token], op->dropout.site, head);
        if (q + 1 < count && ++member == group)
            member = 0, offset++;
    }
}

void KERNEL(read_rows)(Line *lines, const Tile *tile, Rows rows, float factor) {
    int width = tile->op->heads.width, count = tile->count;
    for (int v = 0; v < tile->vectors; v++)
        for (int d = 0; d < width; d += LANES) {
            Vec square[LANES];
            UNROLL
            for (int i = 0, q = v * LANES; i < LANES; i++, q++)
                square[i] = q < count ? load(rows.data + query_at(tile, q, rows.stride, width) + d,
                                             width - d) *
                                            factor
                                      : splat(0);
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                lines[d + i].vectors[v] = square[i];
        }
}

void KERNEL(write_rows)(Rows rows, const Tile *tile, const Line *lines, const Line *factors,
                        bool add) {
    int width = tile->op->heads.width, count = tile->count;
    for (int v = 0; v < CEIL_DIV(count, LANES); v++)
        for (int d = 0; d < width; d += LANES) {
            Vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] =
                    d + i < width ? lines[d + i].vectors[v] * factors->vectors[v] : splat(0);
            transpose(square);
            for (int i = 0, q = v * LANES; i < LANES && q < count; i++, q++) {
                float *to = rows.data + query_at(tile, q, rows.stride, width) + d;
                store(to, width - d, add ? square[i] + load(to, width - d) : square[i]);
            }
        }
}

/* From each query of vector v to key k of the run. */
INLINE Mask distances(const Tile *tile, KeyRun run, int k, int v) {
    return tile->positions.integers[v] - (run.position + k);
}

/* Caps and biases the scores. */
static void adjust_run(Line *scores, Line *cap_slopes, const Tile *tile, KeyRun run) {
    float cap = tile->op->scoring.cap;
    for (int k = 0; k < run.count; k++)
        for (int v = 0; v < tile->vectors; v++) {
            Vec score = cap ? soft_capped(scores[k].vectors[v], cap) : scores[k].vectors[v];
            if (cap && cap_slopes)
                cap_slopes[k].vectors[v] = soft_cap_slope(score, cap);
            scores[k].vectors[v] =
                score -
                tile->slopes.vectors[v] * __builtin_convertvector(distances(tile, run, k, v), Vec);
        }
}

void KERNEL(score_run)(Line *scores, Line *cap_slopes, const Tile *tile, const Line *queries,
                       KeyRun run) {
    int window = tile->op->window ? tile->op->window : INT32_MAX;
    multiply_lines(tile, scores, run.count, qkv_view(tile, run.key_at), queries,
                   tile->op->heads.width, false);
    if (!scoring_is_linear(tile->op->scoring))
        adjust_run(scores, cap_slopes, tile, run);
    bool all_within = tile->last_position - run.position < window;
    for (int k = all_within ? MAX(0, tile->first_position - run.position) : 0; k < run.count; k++)
        for (int v = 0; v < tile->vectors; v++) {
            Bits distance = (Bits)distances(tile, run, k, v); /* huge for a later key */
            scores[k].vectors[v] =
                choose(distance < (uint32_t)window, scores[k].vectors[v], splat(-INFINITY));
        }
}

int KERNEL(attention_parts)(const AttentionOp *op) {
    double total = 0, family = 0, largest = 0;
    int longest = 0, threads = omp_get_max_threads();
    for (const Span *span = op->spans; span < op->spans + op->span_count; span++) {
        int before = span->parent < 0 ? 0 : op->spans[span->parent].length;
        double work = span->length * (before + span->length / 2.0 + KEYS);
        family = span->parent < 0 ? work : family + work;
        total += work, largest = fmax(largest, family),
                       longest = MAX(longest, before + span->length);
    }
    if (!WORTH_THREADS(total * op->heads.queries * op->heads.width / KEYS))
        return 0;
    int wanted = (int)ceil(2 * threads * largest / (total * op->heads.kv_heads));
    return MIN(MIN(wanted, threads), CEIL_DIV(longest, KEYS));
}
