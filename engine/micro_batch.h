/* How ranks divide a call. Every rank is given all of its sequences, and works out the same rounds:
 * runs of them in which each rank has one micro-batch, which may be empty. */
#pragma once

#include "base/rollout.h"
#include "engine/comm/world.h"

typedef struct {
    Sequences call;
    int token_limit; /* of a micro-batch */
    const World *world;
    Packing packing;
    int prompt_limit; /* if it has samples; see sequences_sharing_part() */
} BatchSplit;

/* The tokens that a micro-batch needs for the answers to one prompt, which it computes once. Beside
 * the prompt it may have `token_limit` of theirs, or as many as the prompt has: so if they need
 * several micro-batches, those spend no more on the prompt than on them. */
int samples_prompt_limit(RolloutLimits samples, int token_limit);

typedef struct {
    int first, end; /* among the call's sequences */
    Sequences own;
    int most_outputs; /* of any rank, and at least 1 */
} Round;

Round round_at(BatchSplit split, int first);

/* A rank's micro-batch, given where the one of the rank before it ends. */
Sequences round_part(BatchSplit split, int first, int rank);
