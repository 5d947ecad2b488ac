/* The micro-batches that go through the model together, layer by layer: this rank's of several
 * rounds. layer_major.c decides how many a set has room for, and pass_set.c lays one out. */
#pragma once

#include "engine/internal.h"
#include "engine/micro_batch.h"
#include "engine/model/stash.h"

enum { MOST_TOGETHER = 1 << LAYER_MAJOR_HALVINGS };

/* An engine's sets of one kind, as its memory options have them. */
typedef struct {
    int together; /* micro-batches of the largest size; more fit if they are smaller */
    HoldRequest holds;

    bool stashes;
    size_t room_bytes, overflow_bytes; /* of the stash */
    Tier overflow_tier;
    size_t pass_bytes, slot_bytes; /* one micro-batch's records; the largest, if they overflow */

    ArenaSizes arenas;
} PassPlan;

PassPlan pass_plan(const Engine *engine, PassKind kind);

typedef struct {
    /* The caller sets these three. */
    const Engine *engine;
    PassKind kind;
    PassPlan plan;

    Sequences call;
    int count;
    Round rounds[MOST_TOGETHER];
    Pass passes[MOST_TOGETHER];
    Holds holds;
    Stash stash;

    /* Pinned, and for one round at a time. */
    float *outputs; /* [ranks, most_outputs] */
    float *derivatives, *others_derivatives;
    float *balance_sums;
} PassSet;

/* Lays out so many of the largest micro-batches in arenas that only count, and gives their sizes
 * without the stash's room and overflow. */
ArenaSizes pass_set_measure(PassSet *set, int count);

/* Takes as many rounds from sequence `first` on as fit on every rank, and sends their batches. */
MUST_USE Status pass_set_begin(PassSet *set, BatchSplit split, int first);
/* Once its passes are queued, or have been abandoned between two units. */
void pass_set_end(const PassSet *set);

static inline Passes pass_set_passes(PassSet *set) {
    return (Passes){set->passes, set->count};
}
