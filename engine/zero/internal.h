/* The inside of a store, for the files of this folder.
 *
 * Each piece is padded to one equal shard for each rank. A sharded view holds this rank's shard of
 * every piece, and any other view all of them. With one rank the two are the same. */
#pragma once

#include "engine/zero/store.h"

/* Elements of one piece. */
typedef struct {
    size_t first, count;
} Range;

typedef struct {
    Extent extent;
    size_t shard;         /* in elements; whole blocks of the swap */
    size_t start;         /* the shards of the pieces before it */
    size_t trained_start; /* of those that are trained */
    bool trained;
    bool blank;             /* its offloaded gradient is zero, whatever its home holds */
    void *held[HELD_VIEWS]; /* see hold.c */
    bool listed[HELD_VIEWS];
    float *renewed; /* its gradient's shard, borrowed until the last sum of a renewed lease */

    Range *narrow; /* where its moments are in 8 bits, in order */
    size_t narrow_count, narrow_capacity;
    /* In bytes: room for any rank's shard of a moment, and that of the pieces before it. */
    size_t moment_shard, moment_start;
} StoredPiece;

typedef struct {
    int first, end;
} PieceRun;

typedef struct {
    Arena room;
    PieceRun run, listed;
} Hold;

typedef struct {
    StoredPiece *piece;
    Range range;
    bool narrow; /* all its moments are; otherwise none */
    Window windows[VIEW_COUNT];
} Tile;

enum { TILES_READ_AHEAD = 3 };

/* CPU-Adam on its way through a store. */
typedef struct {
    AdamSteps steps;
    Tile ring[TILES_READ_AHEAD + 1], newest;
    size_t opened, done;
} Sweep;

enum { GATHERS_PER_PIECE = 66 }; /* in one pass; the tail is fetched twice for each micro-batch */

typedef struct {
    void *whole;
    CollectiveId id;
} Gather;

/* A pass's collectives. */
typedef struct {
    int *gathers; /* the pieces to come; those before `fetched` have been lent */
    int queued, started, fetched;
    Gather gathering[EXCHANGE_SLOTS];

    int turns[POOL_COUNT]; /* at each pool's exchange slots */
    struct {
        int piece;
        float *whole; /* NULL if there is none */
        CollectiveId id;
        bool renewed; /* so more sums of this piece follow */
    } reducing;       /* the one whose sum is yet to be added to its shard */

    Unsharded unsharded;
} PassCollectives;

struct Store {
    Runtime *runtime;
    const Segment *segments;
    int segment_count;
    int *first_piece; /* [segments + 1] */
    StoredPiece *pieces;
    int piece_count;
    size_t elements, trained_elements; /* of a sharded view: the weights, and any other */
    DataType type;
    bool trained;
    Store *lender; /* NULL, or the holder of the borrowed segments */

    Placement placement;
    Region views[VIEW_COUNT];
    bool sharded[VIEW_COUNT];
    Region unpinned; /* the weights' home while they are pinned */
    struct {
        void *memory;
        size_t bytes;
    } blocks[TIER_SWAP];

    /* [pieces] the sum of the squares in this rank's shard of each gradient: on the device, and
     * pinned. */
    double *squares, *host_squares;
    int32_t *host_starts; /* pinned; see store_await_routing() */
    Sweep sweep;
    bool weights_unshared; /* this rank has updated its shard of them, and the others lack that */
    PassCollectives collectives;
    Hold holds[HOLD_KINDS][HELD_VIEWS];
    int held_table;
};

static inline StoredPiece *next_trained(const Store *store, StoredPiece *piece) {
    while (piece < store->pieces + store->piece_count && !piece->trained)
        piece++;
    return piece < store->pieces + store->piece_count ? piece : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FOR_TRAINED(piece, store)                                                                  \
    for (StoredPiece *piece = next_trained(store, (store)->pieces); piece;                         \
         piece = next_trained(store, piece + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool is_borrowed(const Store *store, int segment) {
    return store->segments[segment].borrowed;
}

static inline World *store_world(const Store *store) {
    return store->runtime->options.world;
}

static inline Stream *compute_stream(const Store *store) {
    return store->runtime->streams.compute;
}

static inline DataType view_type(const Store *store, StoreView view) {
    return view == VIEW_WEIGHTS ? store->type : TYPE_F32;
}

static inline PoolKind pool_of(const Store *store, const StoredPiece *piece, StoreView view) {
    if (store->segments[piece->extent.segment].expert)
        return view == VIEW_WEIGHTS ? POOL_EXPERT_WEIGHTS : POOL_EXPERT_GRADIENTS;
    return view == VIEW_WEIGHTS ? POOL_WEIGHTS : POOL_GRADIENTS;
}

static inline bool has_own_masters(const Store *store) {
    return store->trained && store->type != TYPE_F32;
}

static inline bool holds_weights(const Store *store, StoreView view) {
    return view == VIEW_WEIGHTS || (view == VIEW_MASTERS && !has_own_masters(store));
}

static inline bool gradients_on_device(const Store *store) {
    return store->views[VIEW_GRADIENTS].tier == TIER_DEVICE;
}

/* Where this rank's shard starts in the piece. */
static inline size_t own_offset(const Store *store, const StoredPiece *piece) {
    return store_world(store)->rank * piece->shard;
}

/* That shard without its padding; it may be empty. */
static inline Range own_range(const Store *store, const StoredPiece *piece) {
    size_t first = own_offset(store, piece), size = piece->extent.count;
    return (Range){first, first < size ? MIN(piece->shard, size - first) : 0};
}

static inline bool is_moment(StoreView view) {
    return view == VIEW_FIRST_MOMENTS || view == VIEW_SECOND_MOMENTS;
}

/* moments.c. The first gives the bytes of one shard of either moment, for all pieces. */
size_t moments_shard_bytes(const Store *store);
void moments_lay_out(Store *store);
/* The start of the range, of about `most` elements, whose moments lie together and have one type.
 */
Tile moments_first_tile(StoredPiece *piece, Range range, size_t most);
/* For a range within such a tile. */
Region moments_locate(const Store *store, StoreView view, const StoredPiece *piece, Range range);

/* The range must lie within what the view holds. */
static inline Region locate(const Store *store, StoreView view, const StoredPiece *piece,
                            Range range) {
    if (is_moment(view))
        return moments_locate(store, view, piece, range);
    Region region = store->views[view];
    size_t size = type_size(view_type(store, view));
    size_t start = holds_weights(store, view) ? piece->start : piece->trained_start;
    size_t at = store->sharded[view] ? start + range.first - own_offset(store, piece)
                                     : start * store_world(store)->size + range.first;
    assert(region.bytes > 0 && (piece->trained || holds_weights(store, view)));
    region.offset += at * size;
    region.bytes = range.count * size;
    return region;
}

static inline void *resident(Region region) {
    assert(region.tier == TIER_DEVICE);
    return region.memory + region.offset;
}

/* lease.c: all that the weights or the gradients hold of a piece, in device memory. */
Fetch fetch_of(const Store *store, const StoredPiece *piece, StoreView view);
void prefetch(const Store *store, Fetch fetch);
void *borrow(const Store *store, Fetch fetch);
void give_back(const Store *store, Fetch fetch, bool changed);
/* For a borrowed gradient that has been added to. */
void give_back_gradient(Store *store, StoredPiece *piece, const float *held);

/* layout.c: what the weights or the gradients would hold of a piece, unless that is on the device.
 */
size_t offloaded_bytes(const Store *store, Placement placement, const StoredPiece *piece,
                       StoreView view);

/* hold.c: as the above, for a pass, which may hold the piece. */
void list_piece(Store *store, StoredPiece *piece, StoreView view);
void *borrow_piece(Store *store, StoredPiece *piece, StoreView view);
void return_piece(Store *store, StoredPiece *piece, StoreView view, const void *borrowed);

/* collectives.c: leases of sharded views. */
void *lend_gathered(Store *store, int piece);
float *lend_zeros(Store *store, int piece);
void reduce_gradient(Store *store, int piece, float *whole, bool renewed);
/* Starts gathering a piece's weights into `whole`. */
CollectiveId start_gather(Store *store, StoredPiece *piece, void *whole);
/* For views that are not sharded, in an update. */
void reduce_whole_gradients(Store *store);
void share_weights(Store *store);

/* update.c: queues the piece's entry of `squares`. `held` is what the view holds of its gradient.
 */
void measure_piece(const Store *store, const StoredPiece *piece, const float *held);
