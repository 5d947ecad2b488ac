/* What ranks send each other: one all-gather for each use of a piece's weights, and one
 * reduce-scatter for its gradient.
 *
 * In a pass, both take the two exchange slots of their pool in turn. So the next piece is gathered,
 * and the last one's gradient reduced, while this one computes. */
#include "engine/zero/internal.h"

static Comm *comm_of(const Store *store) {
    return store->runtime->exchange.comm;
}

static size_t shard_bytes(const Store *store, const StoredPiece *piece) {
    return piece->shard * type_size(store->type);
}

CollectiveId start_gather(Store *store, StoredPiece *piece, void *whole) {
    void *own = borrow_piece(store, piece, VIEW_WEIGHTS);
    Buf to = buf_at((Buf){whole, store->type}, own_offset(store, piece));
    op_copy(compute_stream(store),
            (CopyOp){WITHIN_DEVICE, to.data, own, shard_bytes(store, piece)});
    return_piece(store, piece, VIEW_WEIGHTS, own);
    return comm_all_gather(comm_of(store), whole, shard_bytes(store, piece));
}

static void *next_slot(Store *store, const StoredPiece *piece, StoreView view) {
    PoolKind pool = pool_of(store, piece, view);
    return store->runtime->exchange.slots[pool][store->collectives.turns[pool]++ % EXCHANGE_SLOTS];
}

void *lend_gathered(Store *store, int piece) {
    PassCollectives *collectives = &store->collectives;
    int turn = collectives->fetched++;
    assert(turn < collectives->queued && collectives->gathers[turn] == piece);
    for (; collectives->started < MIN(collectives->queued, turn + EXCHANGE_SLOTS);
         collectives->started++) {
        StoredPiece *next = &store->pieces[collectives->gathers[collectives->started]];
        void *whole = next_slot(store, next, VIEW_WEIGHTS);
        collectives->gathering[collectives->started % EXCHANGE_SLOTS] =
            (Gather){whole, start_gather(store, next, whole)};
    }
    Gather gather = collectives->gathering[turn % EXCHANGE_SLOTS];
    comm_await(comm_of(store), gather.id);
    return gather.whole;
}

float *lend_zeros(Store *store, int piece) {
    float *slot = next_slot(store, &store->pieces[piece], VIEW_GRADIENTS);
    size_t count = store_world(store)->size * store->pieces[piece].shard;
    op_zero(compute_stream(store), (ZeroOp){slot, count * sizeof *slot});
    return slot;
}

static void add_to_shard(Store *store) {
    PassCollectives *collectives = &store->collectives;
    StoredPiece *piece = &store->pieces[collectives->reducing.piece];
    float *own = piece->renewed ? piece->renewed : borrow_piece(store, piece, VIEW_GRADIENTS);
    comm_await(comm_of(store), collectives->reducing.id);
    op_blend(compute_stream(store),
             (BlendOp){piece->shard,
                       buf_f32(collectives->reducing.whole + own_offset(store, piece)),
                       buf_f32(own), .take = 1, .keep = 1});
    piece->renewed = collectives->reducing.renewed ? own : NULL;
    if (!piece->renewed)
        return_piece(store, piece, VIEW_GRADIENTS, own);
}

/* Starts on this piece, if `whole` is not NULL, and adds the sum of the one before to its shard. */
void reduce_gradient(Store *store, int index, float *whole, bool renewed) {
    PassCollectives *collectives = &store->collectives;
    CollectiveId id =
        whole ? comm_reduce_scatter(comm_of(store), whole, store->pieces[index].shard) : 0;
    if (collectives->reducing.whole)
        add_to_shard(store);
    collectives->reducing.piece = index;
    collectives->reducing.whole = whole;
    collectives->reducing.id = id;
    collectives->reducing.renewed = renewed;
}

static void prefetch_trained(Store *store, StoreView view) {
    staging_cancel_prefetch(store->runtime->staging);
    FOR_TRAINED(piece, store)
        prefetch(store, fetch_of(store, piece, view));
}

/* At stage 0 each rank updates everything, so the sums are gathered again. */
void reduce_whole_gradients(Store *store) {
    Comm *comm = comm_of(store);
    prefetch_trained(store, VIEW_GRADIENTS);
    FOR_TRAINED(piece, store) {
        float *whole = borrow(store, fetch_of(store, piece, VIEW_GRADIENTS));
        comm_reduce_scatter(comm, whole, piece->shard);
        if (store->placement.stage == 0)
            comm_all_gather(comm, whole, piece->shard * sizeof *whole);
        if (!gradients_on_device(store))
            comm_await_all(comm);
        give_back_gradient(store, piece, whole);
    }
    comm_await_all(comm);
}

void share_weights(Store *store) {
    Comm *comm = comm_of(store);
    prefetch_trained(store, VIEW_WEIGHTS);
    FOR_TRAINED(piece, store) {
        Fetch fetch = fetch_of(store, piece, VIEW_WEIGHTS);
        void *whole = borrow(store, fetch);
        comm_all_gather(comm, whole, shard_bytes(store, piece));
        if (store->placement.weights != TIER_DEVICE)
            comm_await_all(comm);
        give_back(store, fetch, true);
    }
    comm_await_all(comm);
}
