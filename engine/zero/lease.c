/* Lending a store's pieces to a pass. */
#include <string.h>

#include "engine/zero/internal.h"

Fetch fetch_of(const Store *store, const StoredPiece *piece, StoreView view) {
    int ranks = store_world(store)->size;
    Range held = {0, ranks > 1 ? ranks * piece->shard : piece->extent.count};
    if (store->sharded[view])
        held = (Range){own_offset(store, piece), piece->shard};
    return (Fetch){locate(store, view, piece, held), view == VIEW_GRADIENTS ? &piece->blank : NULL,
                   .pool = pool_of(store, piece, view)};
}

void prefetch(const Store *store, Fetch fetch) {
    if (fetch.region.tier != TIER_DEVICE)
        staging_prefetch(store->runtime->staging, fetch);
}

void *borrow(const Store *store, Fetch fetch) {
    return fetch.region.tier == TIER_DEVICE ? resident(fetch.region)
                                            : staging_borrow(store->runtime->staging, fetch);
}

void give_back(const Store *store, Fetch fetch, bool changed) {
    if (fetch.region.tier != TIER_DEVICE)
        staging_return(store->runtime->staging, fetch.pool, changed);
}

void give_back_gradient(Store *store, StoredPiece *piece, const float *held) {
    if (!gradients_on_device(store))
        measure_piece(store, piece, held); /* now, to spare reading it back */
    piece->blank = false;
    give_back(store, fetch_of(store, piece, VIEW_GRADIENTS), true);
}

int store_pieces(const Store *store, int segment) {
    store = is_borrowed(store, segment) ? store->lender : store;
    return store->first_piece[segment + 1] - store->first_piece[segment];
}

static bool wants(const Store *store, int segment, Access access, StoreView view) {
    return view == VIEW_WEIGHTS ? access != ACCESS_GRADIENTS
                                : access != ACCESS_WEIGHTS && !store->segments[segment].frozen;
}

/* Where the pass keeps the piece whole, or NULL. */
static void *unsharded_piece(const Store *store, const StoredPiece *piece, StoreView view) {
    const Unsharded *unsharded = &store->collectives.unsharded;
    Buf memory = view == VIEW_WEIGHTS ? (Buf){unsharded->weights, store->type}
                                      : buf_f32(unsharded->gradients);
    if (!memory.data || piece->extent.segment != unsharded->segment)
        return NULL;
    size_t before = piece->start - store->pieces[store->first_piece[unsharded->segment]].start;
    return buf_at(memory, before * store_world(store)->size).data;
}

static void prefetch_segment(Store *store, int segment, StoreView view) {
    for (int i = store->first_piece[segment]; i < store->first_piece[segment + 1]; i++)
        list_piece(store, &store->pieces[i], view);
}

Unsharded store_carve_unsharded(const Store *store, Placement placement, int segment, Access access,
                                Arena *arena) {
    Unsharded unsharded = {.segment = segment};
    size_t elements = 0;
    store = is_borrowed(store, segment) ? store->lender : store;
    int ranks = store_world(store)->size, stage = ranks > 1 ? placement.stage : 0;
    for (int i = store->first_piece[segment]; i < store->first_piece[segment + 1]; i++)
        elements += ranks * store->pieces[i].shard;
    if (stage == 3 && wants(store, segment, access, VIEW_WEIGHTS))
        unsharded.weights = arena_take(arena, elements, type_size(store->type));
    if (stage >= 2 && wants(store, segment, access, VIEW_GRADIENTS))
        TAKE(arena, unsharded.gradients, elements);
    return unsharded;
}

static void clear_unsharded(Store *store) {
    Unsharded unsharded = store->collectives.unsharded;
    for (int i = store->first_piece[unsharded.segment];
         unsharded.gradients && i < store->first_piece[unsharded.segment + 1]; i++)
        op_zero(compute_stream(store),
                (ZeroOp){unsharded_piece(store, &store->pieces[i], VIEW_GRADIENTS),
                         store_world(store)->size * store->pieces[i].shard * sizeof(float)});
}

void store_begin_pass(Store *store, Unsharded unsharded) {
    store_settle(store);
    staging_cancel_prefetch(store->runtime->staging);
    store->collectives =
        (PassCollectives){.gathers = store->collectives.gathers, .unsharded = unsharded};
    if (store->lender) { /* the tables are its own */
        store_begin_pass(store->lender, unsharded);
        return;
    }
    clear_unsharded(store);
    if (!unsharded.weights)
        return;
    prefetch_segment(store, unsharded.segment, VIEW_WEIGHTS);
    for (int i = store->first_piece[unsharded.segment];
         i < store->first_piece[unsharded.segment + 1]; i++)
        start_gather(store, &store->pieces[i],
                     unsharded_piece(store, &store->pieces[i], VIEW_WEIGHTS));
    comm_await_all(store->runtime->exchange.comm);
}

static void list_fetch(Store *store, int index, StoreView view) {
    PassCollectives *collectives = &store->collectives;
    if (unsharded_piece(store, &store->pieces[index], view))
        return;
    list_piece(store, &store->pieces[index], view);
    if (view == VIEW_WEIGHTS && store->sharded[view]) {
        assert(collectives->queued < GATHERS_PER_PIECE * store->piece_count);
        collectives->gathers[collectives->queued++] = index;
    }
}

void store_prefetch_piece(Store *store, int segment, int piece, Access access) {
    store = is_borrowed(store, segment) ? store->lender : store;
    if (piece >= store_pieces(store, segment))
        return;
    if (wants(store, segment, access, VIEW_WEIGHTS))
        list_fetch(store, store->first_piece[segment] + piece, VIEW_WEIGHTS);
    if (wants(store, segment, access, VIEW_GRADIENTS))
        list_fetch(store, store->first_piece[segment] + piece, VIEW_GRADIENTS);
}

void store_prefetch(Store *store, int segment, Access access) {
    for (int piece = 0; piece < store_pieces(store, segment); piece++)
        store_prefetch_piece(store, segment, piece, access);
}

static void *lend(Store *store, int index, StoreView view) {
    StoredPiece *piece = &store->pieces[index];
    void *whole = unsharded_piece(store, piece, view);
    if (whole)
        return whole;
    if (!store->sharded[view])
        return borrow_piece(store, piece, view);
    return view == VIEW_WEIGHTS ? lend_gathered(store, index) : lend_zeros(store, index);
}

Lease store_fetch(Store *store, int segment, int piece, Access access) {
    if (store->segments[segment].size == 0)
        return (Lease){0};
    store = is_borrowed(store, segment) ? store->lender : store;
    assert(piece < store_pieces(store, segment));
    Lease lease = {.piece = store->first_piece[segment] + piece};
    lease.extent = store->pieces[lease.piece].extent;
    if (wants(store, segment, access, VIEW_WEIGHTS))
        lease.weights = (Buf){lend(store, lease.piece, VIEW_WEIGHTS), store->type};
    if (wants(store, segment, access, VIEW_GRADIENTS))
        lease.gradients = lend(store, lease.piece, VIEW_GRADIENTS);
    return lease;
}

void store_renew(Store *store, Lease *lease) {
    if (!lease->gradients || !store->sharded[VIEW_GRADIENTS])
        return;
    assert(!unsharded_piece(store, &store->pieces[lease->piece], VIEW_GRADIENTS));
    reduce_gradient(store, lease->piece, lease->gradients, true);
    lease->gradients = lend_zeros(store, lease->piece);
}

void store_release(Store *store, Lease lease) {
    store = is_borrowed(store, lease.extent.segment) ? store->lender : store;
    StoredPiece *piece = &store->pieces[lease.piece];
    if (lease.weights.data && !store->sharded[VIEW_WEIGHTS])
        return_piece(store, piece, VIEW_WEIGHTS, lease.weights.data);
    if (!lease.gradients || unsharded_piece(store, piece, VIEW_GRADIENTS))
        return;
    if (store->sharded[VIEW_GRADIENTS])
        reduce_gradient(store, lease.piece, lease.gradients, false);
    else
        return_piece(store, piece, VIEW_GRADIENTS, lease.gradients);
}

bool store_shards(const Store *store, StoreView view) {
    return (view == VIEW_WEIGHTS && store->lender ? store->lender : store)->sharded[view];
}

const int32_t *store_await_routing(Store *store, const Routing *routing) {
    size_t bytes = (routing->experts + 1) * sizeof *routing->starts;
    store = store->lender ? store->lender : store; /* which is sure to hold experts */
    if (runtime_download(store->runtime, store->host_starts, routing->starts, bytes) != OK)
        memset(store->host_starts, 0, bytes);
    return store->host_starts;
}

Buf store_resident_weights(const Store *store, int segment) {
    assert(!store->lender);
    if (store->sharded[VIEW_WEIGHTS] || store->views[VIEW_WEIGHTS].tier != TIER_DEVICE ||
        store_pieces(store, segment) == 0)
        return (Buf){0};
    const StoredPiece *piece = &store->pieces[store->first_piece[segment]];
    return (Buf){resident(fetch_of(store, piece, VIEW_WEIGHTS).region), store->type};
}

void store_prefetch_reduction(Store *store) {
    if (store->collectives.unsharded.gradients)
        prefetch_segment(store, store->collectives.unsharded.segment, VIEW_GRADIENTS);
}

void store_reduce_unsharded(Store *store, bool another) {
    Unsharded unsharded = store->collectives.unsharded;
    if (!unsharded.gradients)
        return;
    for (int i = store->first_piece[unsharded.segment];
         i < store->first_piece[unsharded.segment + 1]; i++)
        reduce_gradient(store, i, unsharded_piece(store, &store->pieces[i], VIEW_GRADIENTS), false);
    if (another) {
        reduce_gradient(store, 0, NULL, false);
        clear_unsharded(store);
    }
}

void store_end_pass(Store *store) {
    reduce_gradient(store, 0, NULL, false);
    store_hold(store, &(Holds){0});
    const PassCollectives *gathers = &(store->lender ? store->lender : store)->collectives;
    if (gathers->started > gathers->fetched)
        comm_await_all(store->runtime->exchange.comm);
}

void store_serve_gathers(Store *store) {
    PassCollectives *collectives = &store->collectives;
    while (collectives->fetched < collectives->queued)
        lend_gathered(store, collectives->gathers[collectives->fetched]);
}

void store_move_towards(Store *store, int segment, int piece, float *whole, float share) {
    const StoredPiece *stored = &store->pieces[store->first_piece[segment] + piece];
    Range own =
        store->sharded[VIEW_WEIGHTS] ? own_range(store, stored) : (Range){0, stored->extent.count};
    Fetch fetch = fetch_of(store, stored, VIEW_WEIGHTS);
    float *weights = borrow(store, fetch);
    assert(store->type == TYPE_F32);
    if (own.count > 0)
        op_blend(compute_stream(store),
                 (BlendOp){own.count, buf_f32(whole + own.first), buf_f32(weights), .take = share,
                           .keep = 1 - share});
    give_back(store, fetch, true);
}

void store_pin(Store *store, void *memory) {
    const StoredPiece *end = store->pieces + store->piece_count;
    bool sharded = store->sharded[VIEW_WEIGHTS];
    store_begin_pass(store, (Unsharded){0});
    for (const StoredPiece *piece = store->pieces; piece < end; piece++)
        prefetch(store, fetch_of(store, piece, VIEW_WEIGHTS));
    for (StoredPiece *piece = store->pieces; piece < end; piece++) {
        Fetch fetch = fetch_of(store, piece, VIEW_WEIGHTS);
        void *to = buf_at((Buf){memory, store->type}, piece->start * store_world(store)->size).data;
        if (sharded) {
            start_gather(store, piece, to);
            continue;
        }
        op_copy(compute_stream(store),
                (CopyOp){WITHIN_DEVICE, to, borrow(store, fetch), fetch.region.bytes});
        give_back(store, fetch, false);
    }
    if (sharded)
        comm_await_all(store->runtime->exchange.comm);
    store->unpinned = store->views[VIEW_WEIGHTS];
    store->views[VIEW_WEIGHTS] = (Region){TIER_DEVICE, memory, 0, store->unpinned.bytes};
    store->sharded[VIEW_WEIGHTS] = false;
}

void store_unpin(Store *store) {
    store->views[VIEW_WEIGHTS] = store->unpinned;
    store->sharded[VIEW_WEIGHTS] = store->placement.stage == 3;
}
