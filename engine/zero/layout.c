/* A store's pieces, the size of each view in each tier, and their allocation. */
#include <stdlib.h>

#include "engine/zero/internal.h"

enum {
    ROUND_ROWS = 256,       /* keeps the logits of a table's pieces aligned */
    FETCHES_PER_PIECE = 64, /* a table is fetched for each chunk of logits */
};

static size_t piece_size(const Runtime *runtime, Segment segment) {
    if (segment.row == 0)
        return MAX(1, segment.size);
    size_t rows = MAX(1, runtime->options.piece_elements / segment.row);
    return (rows > ROUND_ROWS ? rows - rows % ROUND_ROWS : rows) * segment.row;
}

/* Whole blocks of the swap, in the narrowest view. */
static size_t shard_of(const Store *store, size_t elements) {
    size_t block = SWAP_ALIGNMENT / type_size(store->type);
    return CEIL_DIV(elements, block * store_world(store)->size) * block;
}

Status store_create(Runtime *runtime, const Segment *segments, int count, DataType type,
                    bool trained, Store **created) {
    Store *store;
    TRY(ALLOC(store, 1));
    *created = store;
    *store = (Store){runtime, segments, count, .type = type, .trained = trained};
    TRY(ALLOC(store->first_piece, count + 1));
    size_t capacity = 0;
    for (int i = 0; i < count; store->first_piece[++i] = store->piece_count) {
        size_t step = piece_size(runtime, segments[i]);
        for (size_t first = 0; first < segments[i].size && !segments[i].borrowed; first += step) {
            Extent extent = {i, first, MIN(step, segments[i].size - first)};
            TRY(GROW(store->pieces, capacity, store->piece_count + 1));
            size_t shard = shard_of(store, extent.count);
            bool learns = trained && !segments[i].frozen;
            store->pieces[store->piece_count++] = (StoredPiece){
                extent, shard, store->elements, store->trained_elements, learns, .blank = true};
            store->trained_elements = size_add(store->trained_elements, learns ? shard : 0);
            store->elements = size_add(store->elements, shard);
        }
    }
    return ALLOC(store->collectives.gathers, GATHERS_PER_PIECE * store->piece_count);
}

void store_destroy(Store *store) {
    if (!store)
        return;
    Device *device = store->runtime->device;
    runtime_finish_background(store->runtime);
    if (store->runtime->exchange.comm)
        comm_await_all(store->runtime->exchange.comm);
    if (store->runtime->staging)
        staging_forget(store->runtime->staging);
    device->release(device, MEMORY_DEVICE, store->blocks[TIER_DEVICE].memory,
                    store->blocks[TIER_DEVICE].bytes);
    device->release(device, MEMORY_PINNED, store->blocks[TIER_HOST].memory,
                    store->blocks[TIER_HOST].bytes);
    for (int i = 0; i < store->piece_count; i++)
        free(store->pieces[i].narrow);
    free(store->first_piece);
    free(store->pieces);
    free(store->collectives.gathers);
    free(store);
}

void store_borrow_from(Store *store, Store *lender) {
    assert(!lender->lender && lender->type == store->type);
    store->lender = lender;
}

DataType store_type(const Store *store) {
    return store->type;
}

static Tier real_tier(const Store *store, Tier tier) {
    return tier == TIER_HOST && store->runtime->device->shares_host_memory ? TIER_DEVICE : tier;
}

static Placement in_effect(const Store *store, Placement asked) {
    if (store->lender) {
        asked.weights = TIER_DEVICE;
        asked.stage = MIN(asked.stage, 2);
    }
    Tier optimizer = store->trained ? real_tier(store, asked.optimizer) : TIER_DEVICE;
    bool shards = store_world(store)->size > 1 && (store->trained || asked.stage == 3);
    return (Placement){real_tier(store, asked.weights), optimizer,
                       asked.gradients_stay && optimizer != TIER_DEVICE, shards ? asked.stage : 0};
}

static bool is_sharded(const Store *store, Placement placement, StoreView view) {
    return placement.stage >= (holds_weights(store, view) ? 3 : view == VIEW_GRADIENTS ? 2 : 1);
}

/* Of `shard` elements in each rank's shard, what the view holds. */
static size_t held_bytes(const Store *store, Placement placement, StoreView view, size_t shard) {
    size_t shards = is_sharded(store, placement, view) ? 1 : store_world(store)->size;
    if (is_moment(view))
        return size_multiply(moments_shard_bytes(store), shards);
    return size_multiply(shard, shards * type_size(view_type(store, view)));
}

static Tier view_tier(Placement placement, StoreView view) {
    if (view == VIEW_WEIGHTS)
        return placement.weights;
    return view == VIEW_GRADIENTS && placement.gradients_stay ? TIER_DEVICE : placement.optimizer;
}

size_t offloaded_bytes(const Store *store, Placement placement, const StoredPiece *piece,
                       StoreView view) {
    placement = in_effect(store, placement);
    if (view_tier(placement, view) == TIER_DEVICE || (view != VIEW_WEIGHTS && !piece->trained))
        return 0;
    return held_bytes(store, placement, view, piece->shard);
}

/* Sets each view's tier, size and offset within its tier, and gives each tier's total. */
static void lay_out(const Store *store, Placement placement, Region *views, size_t *totals) {
    for (StoreView view = 0; view < (store->trained ? VIEW_COUNT : VIEW_MASTERS); view++) {
        if (view == VIEW_MASTERS && !has_own_masters(store)) {
            views[view] = views[VIEW_WEIGHTS];
            continue;
        }
        Tier tier = view_tier(placement, view);
        size_t bytes = held_bytes(store, placement, view,
                                  view == VIEW_WEIGHTS ? store->elements : store->trained_elements);
        if (view != VIEW_WEIGHTS && tier != TIER_SWAP)
            totals[tier] = size_add(totals[tier], ADAM_ARRAY_GAP);
        views[view] = (Region){tier, .offset = totals[tier], .bytes = bytes};
        totals[tier] = size_add(totals[tier], bytes);
    }
}

static size_t squares_bytes(const Store *store) {
    return store->piece_count * sizeof(double);
}

/* What a tier holds after the views: the squares, and on the host a routing's starts. */
static size_t extra_bytes(const Store *store, Tier tier) {
    bool routes = false;
    for (int i = 0; i < store->piece_count && tier == TIER_HOST; i++)
        routes |= store->segments[store->pieces[i].extent.segment].expert;
    return squares_bytes(store) + (routes ? (MAX_EXPERTS + 1) * sizeof(int32_t) : 0);
}

static size_t largest_shard(const Store *store, StoreView view) {
    size_t largest = 0;
    for (int i = 0; i < store->piece_count; i++)
        if (view == VIEW_WEIGHTS || store->pieces[i].trained)
            largest = MAX(largest, store->pieces[i].shard);
    return largest;
}

/* Makes the slots of the view's pools large enough for so many bytes for each element of a shard.
 */
static void fit_slots(const Store *store, StoreView view, size_t bytes, size_t *slot_bytes) {
    for (const StoredPiece *piece = store->pieces; piece < store->pieces + store->piece_count;
         piece++) {
        size_t *slot = &slot_bytes[pool_of(store, piece, view)];
        if (view == VIEW_WEIGHTS || piece->trained)
            *slot = MAX(*slot, size_multiply(piece->shard, bytes));
    }
}

/* Experts are listed a block at a time, unless they are gathered. */
static int most_fetches(const Store *store, Placement placement) {
    int fetches = 0, of_expert = placement.stage == 3 ? GATHERS_PER_PIECE : 1;
    for (int i = 0; i < store->piece_count; i++)
        fetches +=
            store->segments[store->pieces[i].extent.segment].expert ? of_expert : FETCHES_PER_PIECE;
    return fetches;
}

size_t store_largest_piece(const Store *store) {
    return largest_shard(store, VIEW_WEIGHTS) * store_world(store)->size;
}

static StagingNeeds staging_needs(const Store *store, Placement placement, const Region *views) {
    const Runtime *runtime = store->runtime;
    size_t whole = store_largest_piece(store);
    StagingNeeds needs = {.depth = runtime->options.staging_depth,
                          .window_bytes =
                              MIN(whole, MAX(runtime->options.tile_elements, MOMENT_BLOCK)) *
                              sizeof(float)};
    for (StoreView view = 0; view < VIEW_COUNT; view++)
        if ((view == VIEW_WEIGHTS || view == VIEW_GRADIENTS) && views[view].tier != TIER_DEVICE) {
            fit_slots(store, view, held_bytes(store, placement, view, 1), needs.slot_bytes);
            needs.fetches = most_fetches(store, placement);
        }
    if (placement.optimizer != TIER_DEVICE)
        needs.windows = WINDOWS_TO_UPDATE;
    else if (placement.weights != TIER_DEVICE || !runtime->device->shares_host_memory)
        needs.windows = WINDOWS_TO_COPY;
    return needs;
}

/* Of so many bytes of trained pieces, those that are not padding. */
static uint64_t unpadded(const Store *store, uint64_t bytes) {
    double elements = 0, padded = (double)store->trained_elements * store_world(store)->size;
    FOR_TRAINED(piece, store)
        elements += (double)piece->extent.count;
    return padded > 0 ? (uint64_t)((double)bytes * (elements / padded)) : 0;
}

static void add_exchange_needs(const Store *store, StoreNeeds *needs) {
    size_t ranks = store_world(store)->size, weight = type_size(store->type);
    size_t whole_gradient = largest_shard(store, VIEW_GRADIENTS) * ranks * sizeof(float);
    int stage = needs->placement.stage;
    if (ranks == 1)
        return;
    if (stage == 3)
        fit_slots(store, VIEW_WEIGHTS, ranks * weight, needs->exchange.slot_bytes);
    if (stage >= 2)
        fit_slots(store, VIEW_GRADIENTS, ranks * sizeof(float), needs->exchange.slot_bytes);
    needs->exchange.collective_bytes =
        MAX(whole_gradient, stage == 3 ? store_largest_piece(store) * weight : 0);
    if (!store->trained)
        return;
    uint64_t all = store->elements * (ranks - 1), trained = store->trained_elements * (ranks - 1);
    uint64_t gradients = trained * sizeof(float);
    needs->sent_by_pass = (stage == 3 ? 2 * all * weight : 0) + (stage >= 2 ? gradients : 0);
    needs->sent_by_update = stage == 0   ? 2 * gradients
                            : stage == 1 ? gradients + trained * weight
                            : stage == 2 ? trained * weight
                                         : 0;
}

StoreNeeds store_needs(const Store *store, Placement placement) {
    Region views[VIEW_COUNT] = {0};
    size_t totals[TIER_COUNT] = {0};
    placement = in_effect(store, placement);
    lay_out(store, placement, views, totals);

    Region weights = views[VIEW_WEIGHTS], gradients = views[VIEW_GRADIENTS];
    size_t all = size_add(size_add(totals[TIER_DEVICE], totals[TIER_HOST]), totals[TIER_SWAP]);
    uint64_t swapped_gradients = gradients.tier == TIER_SWAP ? gradients.bytes : 0;
    uint64_t swapped_frozen =
        weights.tier == TIER_SWAP
            ? held_bytes(store, placement, VIEW_WEIGHTS, store->elements - store->trained_elements)
            : 0;
    StoreNeeds needs = {
        .placement = placement,
        .whole_weight_bytes = held_bytes(store, (Placement){0}, VIEW_WEIGHTS, store->elements),
        .weight_bytes = weights.bytes,
        .optimizer_bytes = all - weights.bytes,
        .tier_bytes = {size_add(totals[TIER_DEVICE], extra_bytes(store, TIER_DEVICE)),
                       size_add(totals[TIER_HOST], extra_bytes(store, TIER_HOST)),
                       totals[TIER_SWAP]},
        .staging = staging_needs(store, placement, views),
        .offloaded_gradient_bytes = gradients.tier == TIER_DEVICE ? 0 : gradients.bytes,
        .written_by_update =
            unpadded(store, totals[TIER_SWAP] - swapped_gradients - swapped_frozen),
    };
    add_exchange_needs(store, &needs);
    return needs;
}

Status store_reserve(Store *store, Placement placement) {
    Device *device = store->runtime->device;
    size_t totals[TIER_COUNT] = {0};
    uint64_t swap_offset = 0;
    store->placement = in_effect(store, placement);
    lay_out(store, store->placement, store->views, totals);
    moments_lay_out(store);
    for (StoreView view = 0; view < VIEW_COUNT; view++)
        store->sharded[view] = is_sharded(store, store->placement, view);

    for (Tier tier = TIER_DEVICE; tier <= TIER_HOST; tier++) {
        store->blocks[tier].bytes = size_add(totals[tier], extra_bytes(store, tier));
        TRY(device->allocate(device, tier == TIER_DEVICE ? MEMORY_DEVICE : MEMORY_PINNED,
                             store->blocks[tier].bytes, &store->blocks[tier].memory));
    }
    if (totals[TIER_SWAP] > 0)
        TRY(runtime_reserve_swap(store->runtime, totals[TIER_SWAP], &swap_offset));

    for (Region *view = store->views; view < store->views + VIEW_COUNT; view++)
        if (view->tier == TIER_SWAP)
            view->offset += swap_offset;
        else
            view->memory = store->blocks[view->tier].memory;
    for (StoreView view = 0; view < VIEW_COUNT; view++)
        if (store->views[view].tier == TIER_DEVICE)
            runtime_touch(store->runtime, resident(store->views[view]), store->views[view].bytes);
    store->squares = (double *)((char *)store->blocks[TIER_DEVICE].memory + totals[TIER_DEVICE]);
    store->host_squares = (double *)((char *)store->blocks[TIER_HOST].memory + totals[TIER_HOST]);
    store->host_starts = (int32_t *)(store->host_squares + store->piece_count);
    return OK;
}
