/* What a model reads. Callers speak of sequences; kernels see them packed end to end in a batch,
 * with no padding. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

typedef struct {
    /* [length], and one more for a language model, whose output at position t is the
     * log-probability of ids[t + 1]. */
    const int32_t *ids;
    int length;
    int first_output; /* an output is wanted here and at every later position */
    /* Forms a group with the sequence before it. A group is never split between micro-batches, and
     * the tokens that all of it starts with are computed once. */
    bool joins_previous;
    uint64_t key; /* names the sequence for dropout */
    /* NULL, or [length]: positions from `first_output` on at which no output is wanted after all.
     */
    const bool *skipped;
} Sequence;

typedef struct {
    const Sequence *items;
    int count;
} Sequences;

static inline int sequence_outputs(Sequence sequence) {
    int count = sequence.length - sequence.first_output;
    for (int at = sequence.first_output; sequence.skipped && at < sequence.length; at++)
        count -= sequence.skipped[at];
    return count;
}

/* A run of a batch's tokens that attend causally to each other, and to all of their parent. A
 * parent has no parent of its own, and its children follow it directly. */
typedef struct {
    int32_t start, length;
    int32_t parent; /* an index among the spans, or -1 */
} Span;

/* What the host must know of spans that are on a device, to choose kernels and size their grids. */
typedef struct {
    int longest; /* in tokens of its own */
    bool has_parents;
} SpanSummary;

static inline void span_summary_add(SpanSummary *summary, Span span) {
    summary->longest = MAX(summary->longest, span.length);
    summary->has_parents |= span.parent >= 0;
}

typedef struct {
    int tokens, spans, picks;
} BatchSize;

typedef struct {
    BatchSize size;
    int32_t *ids, *positions; /* [tokens] */
    int32_t *text_lengths;    /* [tokens] of the whole text, with any token that is not read */
    uint32_t *seeds;          /* [tokens] for dropout */
    Span *spans;              /* [spans] */
    int32_t *picks;   /* [picks] the tokens at which outputs are read, sequence by sequence */
    int32_t *targets; /* [picks] the token that follows each */
    SpanSummary summary;
} Batch;

typedef struct {
    bool share_prefixes; /* off under dropout, which must differ between sequences */
    bool targets;
    bool reads_last;   /* a language model's last target is a token too; not with shared prefixes */
    uint64_t key;      /* for the seeds */
    bool text_goes_on; /* by one token after each sequence: its last target, or its first to decode
                        */
    int short_context; /* if not 0, a text that is longer shares nothing with one that is not */
    int samples;       /* above 1, about so many neighbours answer each prompt */
} Packing;

/* The group that starts at sequence `first`. */
Sequences sequences_group(Sequences all, int first);

/* The micro-batch that starts at sequence `first`: whole groups, at least one, and otherwise at
 * most `token_limit` tokens as if nothing were shared. What is left is split about evenly. */
Sequences sequences_part(Sequences all, int first, int token_limit);

/* The same for answers to common prompts, counting the tokens that are computed. The answers to one
 * prompt may have `prompt_limit` tokens with it, which is at least any group's. If they have more,
 * they are split about evenly. Outputs are within the same limits. */
Sequences sequences_sharing_part(Sequences all, int first, int token_limit, int prompt_limit,
                                 Packing packing);

int64_t sequences_tokens(Sequences sequences);
int64_t sequences_outputs(Sequences sequences);

BatchSize batch_measure(Sequences sequences, Packing packing);
/* The arrays are one run of the arena, so that one copy moves a batch. */
Batch batch_carve(Arena *arena, BatchSize size);
void batch_fill(Batch *batch, Sequences sequences, Packing packing);
