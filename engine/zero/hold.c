/* Holds: offloaded pieces that stay on the device between their uses in a pass.
 *
 * A hold serves one run of segments at a time: the head's table, or one mixture's experts. A piece
 * arrives when it is first borrowed, and stays until one of another run is, or the pass ends. Only
 * then does a gradient go home. Listing follows the same rule, so that each piece is listed once.
 */
#include "engine/zero/internal.h"

/* The pieces that are held together with this segment's. */
static PieceRun run_of(const Store *store, int segment) {
    const Segment *segments = store->segments;
    int first = segment, end = segment + 1;
    while (segments[segment].expert && segments[first - 1].expert)
        first--;
    while (segments[segment].expert && end < store->segment_count && segments[end].expert)
        end++;
    return (PieceRun){store->first_piece[first], store->first_piece[end]};
}

static bool is_within(const Store *store, PieceRun run, const StoredPiece *piece) {
    return piece >= store->pieces + run.first && piece < store->pieces + run.end;
}

static size_t run_bytes(const Store *store, Placement placement, int segment, StoreView view) {
    PieceRun run = run_of(store, segment);
    Arena room = {0};
    for (int i = run.first; i < run.end; i++)
        arena_take(&room, offloaded_bytes(store, placement, &store->pieces[i], view), 1);
    return room.used;
}

static size_t expert_bytes(const Store *store, Placement placement, StoreView view) {
    size_t most = 0;
    for (int i = 1; i < store->segment_count; i++)
        if (store->segments[i].expert && !store->segments[i - 1].expert)
            most = MAX(most, run_bytes(store, placement, i, view));
    return most;
}

Holds store_carve_holds(const Store *store, Placement placement, HoldRequest request,
                        Arena *arena) {
    Holds holds = {.table = request.table_segment};
    for (int side = 0; side < (request.access == ACCESS_BOTH ? HELD_VIEWS : 1); side++) {
        StoreView view = side ? VIEW_GRADIENTS : VIEW_WEIGHTS;
        const Store *home = !side && store->lender ? store->lender : store;
        bool gathered_once = !side && placement.stage == 3 && store_world(store)->size > 1;
        if (request.table && !gathered_once)
            holds.rooms[HOLD_TABLE][side] =
                arena_split(arena, run_bytes(home, placement, holds.table, view));
        if (request.experts)
            holds.rooms[HOLD_EXPERTS][side] =
                arena_split(arena, expert_bytes(home, placement, view));
    }
    return holds;
}

size_t store_offloaded_bytes(const Store *store, Placement placement, int segment, StoreView view) {
    size_t bytes = 0;
    store = is_borrowed(store, segment) ? store->lender : store;
    for (int i = store->first_piece[segment]; i < store->first_piece[segment + 1]; i++)
        bytes += offloaded_bytes(store, placement, &store->pieces[i], view);
    return bytes;
}

static int side_of(StoreView view) {
    return view == VIEW_GRADIENTS;
}

/* NULL if the piece is not to be held. */
static Hold *hold_of(Store *store, const StoredPiece *piece, StoreView view) {
    int segment = piece->extent.segment;
    HoldKind kind = store->segments[segment].expert ? HOLD_EXPERTS : HOLD_TABLE;
    Hold *hold = &store->holds[kind][side_of(view)];
    bool served = kind == HOLD_EXPERTS || segment == store->held_table;
    return served && hold->room.size > 0 && store->views[view].tier != TIER_DEVICE ? hold : NULL;
}

static void relist(Store *store, Hold *hold, int side, PieceRun run) {
    for (int i = hold->listed.first; i < hold->listed.end; i++)
        store->pieces[i].listed[side] = false;
    hold->listed = run;
}

static void send_home(Store *store, StoredPiece *piece, const float *gradient) {
    Fetch fetch = fetch_of(store, piece, VIEW_GRADIENTS);
    fetch.overwritten = true;
    float *slot = borrow(store, fetch);
    op_copy(compute_stream(store), (CopyOp){WITHIN_DEVICE, slot, gradient, fetch.region.bytes});
    give_back_gradient(store, piece, slot);
}

static void refill(Store *store, Hold *hold, StoreView view, PieceRun run) {
    for (int i = hold->run.first; i < hold->run.end; i++) {
        StoredPiece *piece = &store->pieces[i];
        void **held = &piece->held[side_of(view)];
        if (*held && view == VIEW_GRADIENTS)
            send_home(store, piece, *held);
        *held = NULL;
    }
    hold->room.used = 0;
    hold->run = run;
}

void list_piece(Store *store, StoredPiece *piece, StoreView view) {
    Hold *hold = hold_of(store, piece, view);
    int side = side_of(view);
    if (hold && !is_within(store, hold->listed, piece))
        relist(store, hold, side, run_of(store, piece->extent.segment));
    if (!piece->listed[side])
        prefetch(store, fetch_of(store, piece, view));
    piece->listed[side] = hold != NULL;
}

void *borrow_piece(Store *store, StoredPiece *piece, StoreView view) {
    Hold *hold = hold_of(store, piece, view);
    Fetch fetch = fetch_of(store, piece, view);
    void **held = &piece->held[side_of(view)];
    if (!hold)
        return borrow(store, fetch);
    if (*held)
        return *held;
    if (!is_within(store, hold->run, piece))
        refill(store, hold, view, run_of(store, piece->extent.segment));
    *held = arena_take(&hold->room, fetch.region.bytes, 1);
    op_copy(compute_stream(store),
            (CopyOp){WITHIN_DEVICE, *held, borrow(store, fetch), fetch.region.bytes});
    give_back(store, fetch, false);
    return *held;
}

void return_piece(Store *store, StoredPiece *piece, StoreView view, const void *borrowed) {
    if (piece->held[side_of(view)])
        return;
    if (view == VIEW_GRADIENTS)
        give_back_gradient(store, piece, borrowed);
    else
        give_back(store, fetch_of(store, piece, view), false);
}

void store_hold(Store *store, const Holds *holds) {
    if (store->lender)
        store_hold(store->lender, holds);
    for (HoldKind kind = 0; kind < HOLD_KINDS; kind++)
        for (int side = 0; side < HELD_VIEWS; side++) {
            Hold *hold = &store->holds[kind][side];
            refill(store, hold, side ? VIEW_GRADIENTS : VIEW_WEIGHTS, (PieceRun){0});
            relist(store, hold, side, (PieceRun){0});
            *hold = (Hold){.room = holds->rooms[kind][side]};
        }
    store->held_table = holds->table;
}
