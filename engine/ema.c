/* The exponential moving average of another engine's weights. Each piece of the source is put
 * together in the arena, in fp32 and with its adapters merged, and the average's own piece moves
 * towards that. So the two may live anywhere, and nothing passes through the host that does not
 * live there. */
#include "engine/internal.h"

typedef struct {
    const Engine *average, *source;
    Stream *stream;
    float *piece; /* laid out as the average's */
    float *down, *up, *end_row;
} EmaUpdate;

static EmaUpdate carve(const Engine *average, Arena *arena) {
    const Model *model = &average->options.ema_source->model;
    EmaUpdate ema = {average, average->options.ema_source,
                     .stream = average->runtime->streams.compute};
    size_t factor = 0;
    for (int i = 0; i < model->factor_count; i++)
        factor = MAX(factor, model->factors[i].extent.count);
    TAKE(arena, ema.piece, store_largest_piece(average->store));
    TAKE(arena, ema.down, factor);
    TAKE(arena, ema.up, factor);
    TAKE(arena, ema.end_row, model->end_row ? model->end_row->extent.count : 0);
    return ema;
}

ArenaSizes engine_ema_needs(const Engine *engine) {
    Arena arena = {0};
    if (engine->options.ema_source)
        carve(engine, &arena);
    return (ArenaSizes){.device = arena.used};
}

static void widen(const EmaUpdate *ema, Lease lease, Extent extent, float *to, float scale) {
    op_blend(ema->stream,
             (BlendOp){extent.count, buf_at(lease.weights, extent.first - lease.extent.first),
                       buf_f32(to), .take = scale});
}

static void add_adapter(const EmaUpdate *ema, Lease lease, const Tensor *matrix, float *to) {
    int rank = matrix->factors->rows;
    widen(ema, lease, matrix->factors[0].extent, ema->down, 1);
    widen(ema, lease, matrix->factors[1].extent, ema->up, matrix->factors->scale);
    op_matmul(ema->stream,
              (MatmulOp){MATMUL_NN, matrix->rows, matrix->columns, rank, .a = buf_f32(ema->up),
                         .b = buf_f32(ema->down), .out = buf_f32(to), .addend = buf_f32(to),
                         .a_stride = rank, .out_stride = matrix->columns});
}

/* The two models list the same tensors. Frozen matrices come before the factors that add to them.
 */
static void assemble_unit(const EmaUpdate *ema, int unit) {
    const Model *plain = &ema->average->model, *model = &ema->source->model;
    op_zero(ema->stream, (ZeroOp){ema->piece, plain->segments[unit].size * sizeof(float)});
    for (int segment = unit + 1; segment >= unit; segment--) {
        Lease lease = store_fetch(ema->source->store, segment, 0, ACCESS_WEIGHTS);
        for (int i = 0; i < model->tensor_count; i++) {
            const Tensor *tensor = &model->tensors[i];
            if (tensor->extent.segment == segment)
                widen(ema, lease, tensor->extent, ema->piece + plain->tensors[i].extent.first, 1);
            else if (tensor->factors && tensor->factors->extent.segment == segment)
                add_adapter(ema, lease, tensor, ema->piece + plain->tensors[i].extent.first);
        }
        store_release(ema->source->store, lease);
    }
}

/* In a pass of its own, since its table may come before its segment. */
static void copy_end_row(const EmaUpdate *ema) {
    Extent extent = ema->source->model.end_row->extent;
    Store *store = ema->source->store;
    store_begin_pass(store, (Unsharded){0});
    store_prefetch(store, extent.segment, ACCESS_WEIGHTS);
    Lease lease = store_fetch(store, extent.segment, 0, ACCESS_WEIGHTS);
    widen(ema, lease, extent, ema->end_row, 1);
    store_release(store, lease);
}

static void assemble_rows(const EmaUpdate *ema, int table, int piece) {
    const Tensor *head = model_head(&ema->source->model);
    Lease lease = store_fetch(ema->source->store, table, piece, ACCESS_WEIGHTS);
    Extent rows = lease.extent;
    widen(ema, lease, rows, ema->piece, 1);
    store_release(ema->source->store, lease);
    size_t at = (size_t)head->end_token * head->columns;
    if (head->end_row && head->extent.segment == table && at >= rows.first &&
        at < rows.first + rows.count)
        op_blend(ema->stream,
                 (BlendOp){head->columns, buf_f32(ema->end_row),
                           buf_f32(ema->piece + at - rows.first), .take = 1, .keep = 1});
}

/* The two stores take turns at the staging slots. Sharded weights are gathered one fetch ahead, so
 * then each of the average's pieces comes after the first of the source's next. */
static void prefetch_both(const EmaUpdate *ema) {
    _Static_assert(EXCHANGE_SLOTS == 2, "one fetch ahead");
    const Model *plain = &ema->average->model;
    Store *from = ema->source->store, *to = ema->average->store;
    int late_segment = -1, late_piece = 0;
    store_begin_pass(from, (Unsharded){0});
    store_begin_pass(to, (Unsharded){0});
    for (int segment = 0; segment < plain->segment_count; segment++)
        for (int piece = 0; piece < store_pieces(to, segment); piece++) {
            bool has_frozen = !plain->segments[segment].row && store_pieces(from, segment + 1) > 0;
            store_prefetch_piece(from, segment + has_frozen, piece, ACCESS_WEIGHTS);
            if (late_segment >= 0)
                store_prefetch_piece(to, late_segment, late_piece, ACCESS_WEIGHTS);
            if (has_frozen)
                store_prefetch(from, segment, ACCESS_WEIGHTS);
            if (engine_weights_sharded(ema->source))
                late_segment = segment, late_piece = piece;
            else
                store_prefetch_piece(to, segment, piece, ACCESS_WEIGHTS);
        }
    if (late_segment >= 0)
        store_prefetch_piece(to, late_segment, late_piece, ACCESS_WEIGHTS);
}

Status engine_update_ema(Engine *average, double share) {
    const Model *plain = &average->model;
    Arena arena = runtime_device_arena(average->runtime);
    EmaUpdate ema = carve(average, &arena);
    engine_phase(average, "update");
    if (ema.source->model.end_row)
        copy_end_row(&ema);
    prefetch_both(&ema);
    for (int segment = 0; segment < plain->segment_count; segment++)
        for (int piece = 0; piece < store_pieces(average->store, segment); piece++) {
            if (plain->segments[segment].row)
                assemble_rows(&ema, segment, piece);
            else
                assemble_unit(&ema, segment);
            store_move_towards(average->store, segment, piece, ema.piece, share);
        }
    return runtime_wait(average->runtime, 0);
}
