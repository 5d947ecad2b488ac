/* Owns one model's weights, gradients and optimizer state, on the device, the host or the swap.
 *
 * The store knows segments: flat arrays with no names. Model code borrows a piece of one for as
 * long as it queues ops on it, and keeps no pointer. So where a tensor lives is known here and
 * nowhere else. The pieces, and the order of every sum, are the same in all placements.
 *
 * With several ranks, all make the same calls in the same order, and a lease is still a whole
 * piece.
 *
 * Like an op, a fetch reports nothing: a failure shows at the runtime's next wait. */
#pragma once

#include "engine/optim/adamw.h"
#include "engine/runtime.h"

typedef struct {
    size_t size;    /* in elements */
    size_t decayed; /* this many at its start take weight decay */
    size_t factors; /* the last so many of those are LoRA's, with a rate of their own */
    size_t row;     /* a table's width: it is cut into pieces of whole rows. 0 keeps it whole. */
    bool frozen;    /* it has weights only, even in a store that is trained */
    bool expert;    /* it is lent beside a segment that is not */
    bool borrowed;  /* it is frozen, and another store holds it; see store_borrow_from() */
} Segment;

typedef struct {
    int segment;
    size_t first, count;
} Extent;

typedef struct {
    Tier weights;
    Tier optimizer; /* gradients, Adam's moments, and masters that are not the weights */
    /* The gradients are summed on the device even so, and leave it once for each update. */
    bool gradients_stay;
    int stage; /* of ZeRO: from 1 on, ranks shard the optimizer; from 2 the gradients; at 3 the
                  weights */
} Placement;

typedef enum { ACCESS_WEIGHTS, ACCESS_GRADIENTS, ACCESS_BOTH } Access;

/* A piece in device memory. What was not asked for is NULL, and so are frozen gradients. */
typedef struct {
    Extent extent;
    Buf weights;
    float *gradients; /* to add to */
    int piece;        /* the store's own index */
} Lease;

typedef enum {
    VIEW_WEIGHTS, /* what the model computes with */
    VIEW_MASTERS, /* fp32; the weights themselves if they are fp32 */
    VIEW_GRADIENTS,
    VIEW_FIRST_MOMENTS,
    VIEW_SECOND_MOMENTS,
    VIEW_COUNT,
} StoreView;

typedef struct Store Store;

/* It borrows `segments`. A store that is not `trained` has weights only. */
MUST_USE Status store_create(Runtime *runtime, const Segment *segments, int count, DataType type,
                             bool trained, Store **store);
void store_destroy(Store *store);
/* Before it is placed. The lender holds the borrowed segments, at the same indices, and serves
 * their fetches and reads. The borrower's own weights are few, and stay whole on the device. */
void store_borrow_from(Store *store, Store *lender);
DataType store_type(const Store *store);

/* Before its needs are asked, for extents that are trained: has this one keep its moments in 8
 * bits, if it is whole MomentBlocks in each of its pieces. */
MUST_USE Status store_narrow_moments(Store *store, Extent extent);
bool store_moments_are_narrow(const Store *store, Extent extent);

typedef struct {
    /* As it takes effect. On a device that shares the host's memory, TIER_HOST is TIER_DEVICE; the
     * stage is 0 on one rank, and below 3 for a frozen model. */
    Placement placement;
    size_t whole_weight_bytes;
    size_t weight_bytes, optimizer_bytes; /* this rank's */
    size_t tier_bytes[TIER_COUNT];        /* the same, by where they are */
    StagingNeeds staging;
    ExchangeNeeds exchange;
    uint64_t sent_by_pass, sent_by_update; /* to other ranks, in training; a table counts once */
    uint64_t offloaded_gradient_bytes;
    uint64_t written_by_update; /* to the swap */
} StoreNeeds;

StoreNeeds store_needs(const Store *store, Placement placement);
/* What this rank's fetches of a segment's weights or gradients would bring from another tier. */
size_t store_offloaded_bytes(const Store *store, Placement placement, int segment, StoreView view);
/* Allocates the tensors, all zero. The runtime must have reserved their staging. */
MUST_USE Status store_reserve(Store *store, Placement placement);

/* Room to keep one segment whole throughout a pass, for those of its views that are sharded. The
 * ranks may then fetch it unequally often, and it travels once. Zeroed, there is none. */
typedef struct {
    int segment;
    void *weights;
    float *gradients;
} Unsharded;

Unsharded store_carve_unsharded(const Store *store, Placement placement, int segment, Access access,
                                Arena *arena);

/* Likewise, room for offloaded pieces that a pass fetches many times, so that they cross once each
 * way: the head's table, and one mixture's experts at a time. Zeroed, there is none. */
typedef enum { HOLD_TABLE, HOLD_EXPERTS, HOLD_KINDS } HoldKind;
enum { HELD_VIEWS = 2 }; /* the weights and the gradients */

typedef struct {
    int table;
    Arena rooms[HOLD_KINDS][HELD_VIEWS];
} Holds;

typedef struct {
    bool table, experts;
    int table_segment;
    Access access;
} HoldRequest;

Holds store_carve_holds(const Store *store, Placement placement, HoldRequest request, Arena *arena);

/* A pass lists its fetches beforehand, each for all the pieces of a segment, to prefetch them.
 * Sharded weights must then be fetched in just that order. */
void store_begin_pass(Store *store, Unsharded unsharded);
/* Right after that, if at all. It first empties the holds that the store has. */
void store_hold(Store *store, const Holds *holds);
void store_prefetch(Store *store, int segment, Access access);
/* For fetches that take turns with another store's. */
void store_prefetch_piece(Store *store, int segment, int piece, Access access);
/* Ranks sum each micro-batch's gradient by itself. This does so for the Unsharded segment, and if
 * `another` follows, clears it. The first lists it. */
void store_prefetch_reduction(Store *store);
void store_reduce_unsharded(Store *store, bool another);
/* For a pass that has added to gradients or has holds, even if it is abandoned. */
void store_end_pass(Store *store);
/* For a rank with nothing to compute: serves the others' fetches of the listed weights. */
void store_serve_gathers(Store *store);

int store_pieces(const Store *store, int segment);
size_t store_largest_piece(const Store *store); /* in elements */
/* One lease of weights at a time, and one of gradients; and as many again of experts. */
Lease store_fetch(Store *store, int segment, int piece, Access access);
/* Between two micro-batches that use the same lease. It may move lease->gradients. */
void store_renew(Store *store, Lease *lease);
void store_release(Store *store, Lease lease);

/* Whether the ranks hold the view in shards. Otherwise each may fetch experts of its own choice,
 * and list them as late as it likes. */
bool store_shards(const Store *store, StoreView view);
/* Waits for the routing, which tells the experts to fetch, and gives a copy of its `starts`. That
 * lasts until the next call. After a failure no expert has rows. */
const int32_t *store_await_routing(Store *store, const Routing *routing);
/* The weights of a segment, if they stay on the device and need no lease; otherwise NULL. Equally
 * large segments lie equally far apart. */
Buf store_resident_weights(const Store *store, int segment);

/* Moves the weights of a piece, in an fp32 store, this share of the way to `whole`, which is the
 * piece's size and on the device. It counts as a fetch of the weights. */
void store_move_towards(Store *store, int segment, int piece, float *whole, float share);

/* Reads offloaded or sharded weights once into `memory`, which has the size of whole_weight_bytes
 * on the device, and serves fetches from there until store_unpin(). */
void store_pin(Store *store, void *memory);
void store_unpin(Store *store);

/* Between passes, to and from host arrays of extent.count floats. Writing the masters also sets
 * the weights to their rounding. What is frozen is its own master. */
MUST_USE Status store_write(Store *store, StoreView view, Extent extent, const float *values);
MUST_USE Status store_read(Store *store, StoreView view, Extent extent, float *values);

/* The same for bytes as they are: whole blocks of moments in 8 bits, or the quantized blocks that
 * take an extent of the weights. */
MUST_USE Status store_write_blocks(Store *store, StoreView view, Extent extent, const void *blocks);
MUST_USE Status store_read_blocks(Store *store, StoreView view, Extent extent, void *blocks);

/* The first run within the extent whose weights this rank holds; at its end, if there is none. */
Extent store_first_held(const Store *store, Extent extent);

/* Once for each update. It sums the gradient over the ranks. */
MUST_USE Status store_gradient_norm(Store *store, double *norm);
/* Each leaves the gradients at zero. Work may go on after it returns, on a GPU as the runtime's
 * background task; the store's next use waits for it. */
MUST_USE Status store_update(Store *store, AdamSteps steps);
void store_drop_gradients(Store *store);
/* Does what is left of an update. Every use of the store starts with it. */
void store_settle(Store *store);
