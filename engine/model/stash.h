/* What micro-batches that train together keep from each block's forward pass for its backward pass:
 * a record of the block's input and, unless it is recomputed, its tape.
 *
 * The records follow each other as they are made, block by block. The last ones, which are needed
 * first, stay on the device as far as it has room. The others overflow to the host or the swap, and
 * pass through the staging slots. */
#pragma once

#include "engine/model/pass.h"

struct Stash {
    Arena room;      /* on the device; the caller sets these two */
    Region overflow; /* at least stash_overflow_bytes() */
    size_t layer_starts[MAX_LAYERS], bytes, largest_record;
};

/* Of these passes, with no room yet. */
Stash stash_measure(Passes passes);
size_t stash_overflow_bytes(const Stash *stash);

/* Points a pass's block_input, and its tapes if it keeps them, at its record of the block. In the
 * forward pass, it also copies the input there. One record is open at a time. */
void stash_open(Passes passes, int index, int layer, bool forward);
void stash_close(Passes passes, int index, int layer, bool forward);

/* Once all are made, lists the records for the backward pass. */
void stash_prefetch(Passes passes);
