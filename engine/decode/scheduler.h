/* Which episodes are being decoded, and the pages that they hold. All of it is the host's.
 *
 * Episodes are admitted in order. Each waits for a lane, and for the pages of its prompt and of its
 * longest answer, so one that has started never runs out. A prompt is held once, however many
 * episodes have it, and so are the whole pages that prompts start with, such as a system prompt's.
 *
 * A recurrent state cannot be shared like that, since each token changes it. There is a slot for
 * each lane's. A prompt's prefill writes that of the first lane that has it, and the others get
 * copies before they start. One more slot keeps the state for the next episode, if that waits with
 * the same prompt. */
#pragma once

#include "base/rollout.h"
#include "engine/decode/pages.h"

enum { NO_STATE = -1 };

/* A prompt in the cache, but for its last token, which each of its lanes reads for itself. */
typedef struct {
    Tokens tokens;
    PageList pages;
    int filled; /* its tokens that are in the cache, or that a prefix before it will put there */
    int references; /* 0 if the entry is free */
    int address;    /* see scheduler_map() */
    int state_slot; /* NO_STATE once a lane has gone on from it; then no other can share it */
} Prefix;

typedef struct {
    Episode *episode; /* NULL if the entry is free */
    Prefix *prefix;
    PageList pages;
    int limit; /* in tokens */
} Answer;

typedef struct {
    int capacity, limit; /* lanes, and the tokens of any answer */
    PagePool pool;
    Prefix *prefixes; /* [capacity + 1] */
    Answer *answers;  /* [capacity] by a lane's `output` */
    Lane *lanes;      /* [capacity] */
    int lane_count;

    bool shares_starts; /* of prompts that differ */
    int short_context;  /* see Packing */

    Rollout rollout;
    int admitted;
    /* Kept for the next episode, though all other holders may end: its prefix, or else NULL and the
     * pages that it starts with. */
    Prefix *next_prefix;
    PageList next_start;

    Prefix **unfilled; /* [capacity] in the order in which they must be prefilled */
    int unfilled_count;
} Scheduler;

/* It borrows `lanes`, which has room for limits.episodes. Without a rollout it has nothing to do.
 */
Scheduler scheduler_carve(Arena *arena, RolloutLimits limits, int pages, Lane *lanes);

/* The most entries that scheduler_map() can fill. */
int scheduler_table_size(RolloutLimits limits);

static inline bool scheduler_has_waiting(const Scheduler *scheduler) {
    return scheduler->admitted < scheduler->rollout.count;
}

static inline Answer *scheduler_answer(const Scheduler *scheduler, const Lane *lane) {
    return &scheduler->answers[lane->output];
}

static inline int scheduler_spare_slot(const Scheduler *scheduler) {
    return scheduler->capacity;
}

/* As many waiting episodes as there are lanes and pages for. */
void scheduler_admit(Scheduler *scheduler);
/* Takes the first prefixes off `unfilled`, if they are filled. */
void scheduler_forget_filled(Scheduler *scheduler);
/* For a model with recurrent states, once they are forked: only next_prefix's is left, in the spare
 * slot. */
void scheduler_spend_states(Scheduler *scheduler);
/* Frees what the lanes that have ended hold, and closes up the others. */
void scheduler_retire(Scheduler *scheduler);

/* Fills an empty page table, and gives the lanes their addresses in it. */
void scheduler_map(Scheduler *scheduler, PageTable *table);
