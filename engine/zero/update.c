/* The gradient's norm, and the Adam step wherever the state lives.
 *
 * An optimizer on the device is updated there, and offloaded weights pass through the slots. Any
 * other goes through CPU-Adam a tile at a time: while one tile is updated, later ones are being
 * read and earlier ones written. Both run the `adam` op, which works element by element, or on
 * moments in 8 bits block by block, so neither the device nor the cut into tiles can change a
 * result. */
#include <math.h>
#include <string.h>

#include "engine/zero/internal.h"

_Static_assert((TILES_READ_AHEAD + 1) * VIEW_COUNT < WINDOWS_TO_UPDATE, "writes need windows too");

/* Of this rank's shard, within what the view holds. */
static size_t own_within(const Store *store, StoreView view, const StoredPiece *piece) {
    return store->sharded[view] ? 0 : own_offset(store, piece);
}

void measure_piece(const Store *store, const StoredPiece *piece, const float *held) {
    double *square = &store->squares[piece - store->pieces];
    op_zero(compute_stream(store), (ZeroOp){square, sizeof *square});
    op_sum_squares(compute_stream(store),
                   (SumSquaresOp){own_range(store, piece).count,
                                  held + own_within(store, VIEW_GRADIENTS, piece), square});
}

Status store_gradient_norm(Store *store, double *norm) {
    bool on_device = gradients_on_device(store);
    store_settle(store);
    if (store_world(store)->size > 1 && !store->sharded[VIEW_GRADIENTS])
        reduce_whole_gradients(store);
    if (on_device)
        FOR_TRAINED(piece, store)
            measure_piece(store, piece, resident(fetch_of(store, piece, VIEW_GRADIENTS).region));
    TRY(runtime_download(store->runtime, store->host_squares, store->squares,
                         store->piece_count * sizeof(double)));
    double sum = 0;
    FOR_TRAINED(piece, store)
        sum += on_device || !piece->blank ? store->host_squares[piece - store->pieces] : 0;
    *norm = sqrt(world_all_reduce(store_world(store), sum).sum);
    return OK;
}

/* What this rank updates. */
static Range updated_range(const Store *store, const StoredPiece *piece) {
    return store->placement.stage > 0 ? own_range(store, piece) : (Range){0, piece->extent.count};
}

static void clear_gradients(Store *store, Stream *stream) {
    Region gradients = store->views[VIEW_GRADIENTS];
    if (gradients_on_device(store))
        op_zero(stream, (ZeroOp){resident(gradients), gradients.bytes});
    for (int i = 0; i < store->piece_count; i++)
        store->pieces[i].blank = true;
}

static void step_range(const Store *store, Stream *stream, const Tile *tile, char *const *data,
                       Range range, AdamStep step, bool clear) {
    size_t at = range.first, block = at / MOMENT_BLOCK;
    float *gradients = (float *)data[VIEW_GRADIENTS] + at;
    float *masters = (float *)data[VIEW_MASTERS] + at;
    Buf weights =
        has_own_masters(store) ? buf_at((Buf){data[VIEW_WEIGHTS], store->type}, at) : (Buf){0};
    if (tile->narrow)
        op_adam_8bit(stream, (Adam8BitOp){range.count / MOMENT_BLOCK, step, gradients, masters,
                                          (MomentBlock *)data[VIEW_FIRST_MOMENTS] + block,
                                          (MomentBlock *)data[VIEW_SECOND_MOMENTS] + block, weights,
                                          clear});
    else
        op_adam(stream, (AdamOp){range.count, step, gradients, masters,
                                 (float *)data[VIEW_FIRST_MOMENTS] + at,
                                 (float *)data[VIEW_SECOND_MOMENTS] + at, weights, clear});
}

/* `data` points to the tile in each view. */
static void step_tile(const Store *store, Stream *stream, const Tile *tile, char *const *data,
                      AdamSteps steps, bool clear) {
    Extent extent = tile->piece->extent;
    size_t first = extent.first + tile->range.first, count = tile->range.count;
    Segment segment = store->segments[extent.segment];
    size_t ends[] = {segment.decayed - segment.factors, segment.decayed, segment.size};
    AdamStep groups[] = {steps.base, steps.adapters, steps.base};
    groups[2].keep = 1;
    for (size_t group = 0, at = 0, end; group < COUNT_OF(groups); group++, at = end) {
        end = ends[group] > first ? MIN(ends[group] - first, count) : 0;
        if (at < end)
            step_range(store, stream, tile, data, (Range){at, end - at}, groups[group], clear);
    }
}

/* Weights with masters of their own are only written. What other ranks update follows later. */
static Fetch fetch_for_update(const Store *store, const StoredPiece *piece) {
    static const bool unread = true;
    Fetch fetch = fetch_of(store, piece, VIEW_WEIGHTS);
    fetch.blank = has_own_masters(store) ? &unread : NULL;
    return fetch;
}

static Range after(Range range, size_t count) {
    return (Range){range.first + count, range.count - count};
}

/* `held` is what the view holds of its weights. */
static void step_piece(const Store *store, StoredPiece *piece, Buf held, AdamSteps steps,
                       bool clear) {
    size_t held_from = store->sharded[VIEW_WEIGHTS] ? own_offset(store, piece) : 0;
    for (Range left = updated_range(store, piece); left.count > 0;) {
        Tile tile = moments_first_tile(piece, left, left.count);
        char *data[VIEW_COUNT] = {buf_at(held, left.first - held_from).data};
        for (StoreView view = VIEW_MASTERS; view < VIEW_COUNT; view++)
            data[view] = view == VIEW_MASTERS && !has_own_masters(store)
                             ? data[VIEW_WEIGHTS]
                             : resident(locate(store, view, piece, tile.range));
        step_tile(store, compute_stream(store), &tile, data, steps, clear);
        left = after(left, tile.range.count);
    }
}

static void update_on_device(Store *store, AdamSteps steps) {
    bool clears_all = store->placement.stage != 1;
    store_begin_pass(store, (Unsharded){0});
    FOR_TRAINED(piece, store)
        prefetch(store, fetch_for_update(store, piece));
    FOR_TRAINED(piece, store) {
        Fetch fetch = fetch_for_update(store, piece);
        step_piece(store, piece, (Buf){borrow(store, fetch), store->type}, steps, clears_all);
        give_back(store, fetch, true);
    }
    if (!clears_all)
        clear_gradients(store, compute_stream(store));
}

/* In fp32 the masters are the weights, and one window serves both. */
static StoreView first_view(const Store *store) {
    return has_own_masters(store) ? VIEW_WEIGHTS : VIEW_MASTERS;
}

static bool gradient_is_blank(const Store *store, const Tile *tile) {
    return !gradients_on_device(store) && tile->piece->blank;
}

/* Moves on from the tile before, or from a zeroed one, and starts its reads. False at the end. */
static bool open_next(const Store *store, Tile *tile) {
    StoredPiece *piece = tile->piece ? tile->piece : next_trained(store, store->pieces);
    Range left = updated_range(store, piece);
    if (tile->piece)
        left = after(left, tile->range.first + tile->range.count - left.first);
    for (; left.count == 0; left = updated_range(store, piece))
        if (!(piece = next_trained(store, piece + 1)))
            return false;
    *tile = moments_first_tile(piece, left, store->runtime->options.tile_elements);
    for (StoreView view = first_view(store); view < VIEW_COUNT; view++) {
        bool unread =
            view == VIEW_WEIGHTS || (view == VIEW_GRADIENTS && gradient_is_blank(store, tile));
        tile->windows[view] =
            window_open(store->runtime->staging, locate(store, view, piece, tile->range), !unread);
    }
    return true;
}

static Status update_tile(const Store *store, const Tile *tile, AdamSteps steps) {
    Runtime *runtime = store->runtime;
    char *data[VIEW_COUNT] = {0};
    for (StoreView view = first_view(store); view < VIEW_COUNT; view++) {
        window_await(runtime->staging, tile->windows[view]);
        data[view] = tile->windows[view].data;
    }
    TRY(runtime_wait(runtime, 0));
    if (gradient_is_blank(store, tile))
        memset(tile->windows[VIEW_GRADIENTS].data, 0, tile->range.count * sizeof(float));
    step_tile(store, runtime->host_stream, tile, data, steps, false);
    TRY(stream_finish(runtime->host_stream));
    for (StoreView view = first_view(store); view < VIEW_COUNT; view++)
        window_close(runtime->staging, tile->windows[view], view != VIEW_GRADIENTS);
    return OK;
}

/* One tile. A failure ends the sweep, and shows again at the next wait. */
static bool advance_sweep(void *context) {
    Store *store = context;
    Sweep *sweep = &store->sweep;
    const size_t ring = COUNT_OF(sweep->ring);
    while (sweep->opened - sweep->done < ring && open_next(store, &sweep->newest))
        sweep->ring[sweep->opened++ % ring] = sweep->newest;
    if (sweep->done < sweep->opened &&
        update_tile(store, &sweep->ring[sweep->done++ % ring], sweep->steps) == OK)
        return true;
    clear_gradients(store, store->runtime->streams.windows_up);
    windows_publish(store->runtime->staging);
    return false;
}

static void start_sweep(Store *store, AdamSteps steps) {
    Runtime *runtime = store->runtime;
    runtime_finish_background(runtime);
    staging_forget(runtime->staging);
    store->sweep = (Sweep){.steps = steps};
    runtime->background = (BackgroundTask){advance_sweep, store};
    if (runtime->device->shares_host_memory) /* the next pass needs the same cores */
        runtime_finish_background(runtime);
}

Status store_update(Store *store, AdamSteps steps) {
    (store->placement.optimizer == TIER_DEVICE ? update_on_device : start_sweep)(store, steps);
    store->weights_unshared = store->placement.stage == 1 || store->placement.stage == 2;
    return runtime_wait(store->runtime, 0);
}

/* The sweep ends at no fixed point, so the collectives cannot be its last part. */
void store_settle(Store *store) {
    if (store->runtime->background.context == store)
        runtime_finish_background(store->runtime);
    if (store->weights_unshared)
        share_weights(store);
    store->weights_unshared = false;
}

void store_drop_gradients(Store *store) {
    store_settle(store);
    staging_forget(store->runtime->staging);
    clear_gradients(store, compute_stream(store));
}
