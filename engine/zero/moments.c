/* Where Adam's moments lie, when some are MomentBlocks and the others fp32.
 *
 * A shard holds its elements' moments in order, each in its own form. Blocks count from the start
 * of a piece, and a shard is whole blocks, so the ranks do not change what a block holds. Their
 * shards may differ in bytes; each has the room of the largest, so that all plan alike. */
#include "engine/zero/internal.h"

static size_t end_of(Range range) {
    return range.first + range.count;
}

/* The part of the extent that lies in the piece; it may be empty. */
static Range within(const StoredPiece *piece, Extent extent) {
    size_t first = MAX(extent.first, piece->extent.first);
    size_t end = MIN(extent.first + extent.count, piece->extent.first + piece->extent.count);
    return (Range){first - piece->extent.first, end > first ? end - first : 0};
}

static Status add_narrow(StoredPiece *piece, Range range) {
    size_t at = piece->narrow_count;
    TRY(GROW(piece->narrow, piece->narrow_capacity, at + 1));
    for (; at > 0 && piece->narrow[at - 1].first > range.first; at--)
        piece->narrow[at] = piece->narrow[at - 1];
    piece->narrow[at] = range;
    piece->narrow_count++;
    return OK;
}

Status store_narrow_moments(Store *store, Extent extent) {
    StoredPiece *first = store->pieces + store->first_piece[extent.segment];
    StoredPiece *end = first + store_pieces(store, extent.segment);
    for (const StoredPiece *piece = first; piece < end; piece++) {
        Range range = within(piece, extent);
        if (range.count > 0 && (range.first % MOMENT_BLOCK || range.count % MOMENT_BLOCK))
            return OK;
    }
    for (StoredPiece *piece = first; piece < end; piece++)
        if (within(piece, extent).count > 0)
            TRY(add_narrow(piece, within(piece, extent)));
    return OK;
}

Tile moments_first_tile(StoredPiece *piece, Range range, size_t most) {
    size_t end = MIN(end_of(range), (range.first / piece->shard + 1) * piece->shard);
    const Range *next = piece->narrow, *last = next + piece->narrow_count;
    while (next < last && end_of(*next) <= range.first)
        next++;
    bool narrow = next < last && next->first <= range.first;
    if (narrow) {
        while (next + 1 < last && next[1].first == end_of(*next))
            next++;
        most = MAX(1, most / MOMENT_BLOCK) * MOMENT_BLOCK;
    }
    if (next < last)
        end = MIN(end, narrow ? end_of(*next) : next->first);
    return (Tile){piece, {range.first, MIN(most, end - range.first)}, .narrow = narrow};
}

bool store_moments_are_narrow(const Store *store, Extent extent) {
    StoredPiece *piece = store->pieces + store->first_piece[extent.segment];
    piece += extent.first / piece->extent.count;
    return moments_first_tile(piece, within(piece, extent), 1).narrow;
}

static size_t moment_bytes(const StoredPiece *piece, Range range) {
    size_t narrow = 0;
    for (size_t i = 0; i < piece->narrow_count; i++) {
        size_t first = MAX(range.first, piece->narrow[i].first);
        size_t end = MIN(end_of(range), end_of(piece->narrow[i]));
        narrow += end > first ? end - first : 0;
    }
    assert(narrow % MOMENT_BLOCK == 0);
    return (range.count - narrow) * sizeof(float) + narrow / MOMENT_BLOCK * sizeof(MomentBlock);
}

static size_t shard_room(const Store *store, const StoredPiece *piece) {
    size_t most = 0;
    for (int rank = 0; rank < store_world(store)->size; rank++)
        most = MAX(most, moment_bytes(piece, (Range){rank * piece->shard, piece->shard}));
    return CEIL_DIV(most, SWAP_ALIGNMENT) * SWAP_ALIGNMENT;
}

size_t moments_shard_bytes(const Store *store) {
    size_t bytes = 0;
    FOR_TRAINED(piece, store)
        bytes = size_add(bytes, shard_room(store, piece));
    return bytes;
}

void moments_lay_out(Store *store) {
    size_t start = 0;
    FOR_TRAINED(piece, store) {
        piece->moment_start = start;
        piece->moment_shard = shard_room(store, piece);
        start += piece->moment_shard;
    }
}

Region moments_locate(const Store *store, StoreView view, const StoredPiece *piece, Range range) {
    Region region = store->views[view];
    size_t rank = range.first / piece->shard, first = rank * piece->shard;
    assert(region.bytes > 0 && piece->trained);
    region.offset += store->sharded[view] ? piece->moment_start
                                          : piece->moment_start * store_world(store)->size +
                                                rank * piece->moment_shard;
    region.offset += moment_bytes(piece, (Range){first, range.first - first});
    region.bytes = moment_bytes(piece, range);
    return region;
}
