#include "engine/model/stash.h"

static size_t input_bytes(const Pass *pass) {
    return (size_t)pass->batch.size.tokens * pass->model->config.width * type_size(pass->type);
}

static size_t tape_bytes(const Pass *pass, int layer) {
    return pass->recompute ? 0 : block_bytes(pass, layer).tape;
}

/* Whole blocks of the swap. */
static size_t record_bytes(const Pass *pass, int layer) {
    Arena record = {0};
    arena_take(&record, input_bytes(pass), 1);
    arena_take(&record, tape_bytes(pass, layer), 1);
    return CEIL_DIV(record.used, SWAP_ALIGNMENT) * SWAP_ALIGNMENT;
}

Stash stash_measure(Passes passes) {
    Stash stash = {0};
    for (int layer = 0; layer < passes.items->model->config.layers; layer++) {
        stash.layer_starts[layer] = stash.bytes;
        for (int i = 0; i < passes.count; i++) {
            size_t bytes = record_bytes(&passes.items[i], layer);
            stash.bytes = size_add(stash.bytes, bytes);
            stash.largest_record = MAX(stash.largest_record, bytes);
        }
    }
    return stash;
}

/* The records that start before this overflow. */
static size_t boundary(const Stash *stash) {
    return stash->bytes - MIN(stash->bytes, stash->room.size / SWAP_ALIGNMENT * SWAP_ALIGNMENT);
}

size_t stash_overflow_bytes(const Stash *stash) {
    return boundary(stash) > 0 ? MIN(stash->bytes, boundary(stash) + stash->largest_record) : 0;
}

static Fetch find_record(Passes passes, int index, int layer) {
    const Stash *stash = passes.items->stash;
    size_t start = stash->layer_starts[layer];
    for (int i = 0; i < index; i++)
        start += record_bytes(&passes.items[i], layer);
    Region region = stash->overflow;
    if (start < boundary(stash))
        region.offset += start;
    else
        region = (Region){TIER_DEVICE, stash->room.block, .offset = start - boundary(stash)};
    region.bytes = record_bytes(&passes.items[index], layer);
    return (Fetch){region, .pool = POOL_ACTIVATIONS};
}

void stash_open(Passes passes, int index, int layer, bool forward) {
    Pass *pass = &passes.items[index];
    Fetch fetch = find_record(passes, index, layer);
    Region region = fetch.region;
    fetch.overwritten = forward;
    Arena record = {region.tier == TIER_DEVICE ? region.memory + region.offset
                                               : staging_borrow(pass->runtime->staging, fetch),
                    .size = region.bytes};
    pass->block_input = (Buf){arena_take(&record, input_bytes(pass), 1), pass->type};
    if (!pass->recompute)
        pass->tapes = arena_split(&record, tape_bytes(pass, layer));
    if (forward)
        op_copy(pass_stream(pass), (CopyOp){WITHIN_DEVICE, pass->block_input.data,
                                            pass_hidden(pass, layer).data, input_bytes(pass)});
}

void stash_close(Passes passes, int index, int layer, bool forward) {
    if (find_record(passes, index, layer).region.tier != TIER_DEVICE)
        staging_return(passes.items->runtime->staging, POOL_ACTIVATIONS, forward);
}

void stash_prefetch(Passes passes) {
    for (int layer = passes.items->model->config.layers - 1; layer >= 0; layer--)
        for (int i = 0; i < passes.count; i++) {
            Fetch fetch = find_record(passes, i, layer);
            if (fetch.region.tier != TIER_DEVICE)
                staging_prefetch(passes.items->runtime->staging, fetch);
        }
}
