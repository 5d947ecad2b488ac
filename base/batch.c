#include "base/batch.h"

#include "base/random.h"
#include "base/tokens.h"

Sequences sequences_group(Sequences all, int first) {
    int end = first + 1;
    while (end < all.count && all.items[end].joins_previous)
        end++;
    return (Sequences){all.items + first, end - first};
}

int64_t sequences_tokens(Sequences sequences) {
    int64_t total = 0;
    for (int i = 0; i < sequences.count; i++)
        total += sequences.items[i].length;
    return total;
}

int64_t sequences_outputs(Sequences sequences) {
    int64_t total = 0;
    for (int i = 0; i < sequences.count; i++)
        total += sequence_outputs(sequences.items[i]);
    return total;
}

Sequences sequences_part(Sequences all, int first, int token_limit) {
    /* Looking a few parts ahead is enough to avoid a sliver at the end. */
    int64_t ahead = 0;
    for (int i = first; i < all.count && ahead < 4 * (int64_t)token_limit; i++)
        ahead += all.items[i].length;
    int64_t even_share = ahead / MAX(1, CEIL_DIV(ahead, token_limit));

    Sequences part = {all.items + first, 0};
    for (int64_t tokens = 0; first + part.count < all.count;) {
        Sequences group = sequences_group(all, first + part.count);
        int64_t with_group = tokens + sequences_tokens(group);
        if (tokens > 0 && with_group > tokens && (tokens >= even_share || with_group > token_limit))
            break;
        part.count += group.count;
        tokens = with_group;
    }
    return part;
}

/* Sequences that are packed under one parent span of `shared` tokens; or with 0, under none. */
typedef struct {
    Sequences members;
    int shared;
} PrefixGroup;

/* A language model's loss compares the members of a group token by token, so they count as equally
 * long, as they do when padded into one batch. */
static int text_length(Sequences all, int index, Packing packing) {
    int length = all.items[index].length;
    while (index > 0 && all.items[index].joins_previous)
        index--;
    Sequences group = sequences_group(all, index);
    for (int i = 0; i < group.count && packing.targets; i++)
        length = MAX(length, group.items[i].length);
    return length + packing.text_goes_on;
}

static bool is_short(Sequences all, int index, Packing packing) {
    return packing.short_context && text_length(all, index, packing) <= packing.short_context;
}

/* How many of the `count` tokens that start sequence `first` start the other too. That keeps at
 * least one for a span of its own. */
static int common_start(Sequences all, int first, int count, int other, Packing packing) {
    Sequence sequence = all.items[other];
    if (is_short(all, first, packing) != is_short(all, other, packing))
        return 0;
    return tokens_common_prefix((Tokens){all.items[first].ids, count},
                                (Tokens){sequence.ids, sequence.length - 1});
}

/* Whether a lone sequence that has `common` tokens of its predecessors' start does well to share
 * them. One task sums all of a parent's gradient, so they must be half of it, or an eighth among
 * answers to one prompt. The first answer to another prompt rather starts a group of its own. */
static bool is_worth_joining(Sequences all, int index, int64_t common, Packing packing) {
    Sequence sequence = all.items[index];
    if (packing.samples <= 1)
        return 2 * common >= sequence.length;
    if (common < sequence.first_output && index + 1 < all.count) {
        int with_next = common_start(all, index, sequence.length - 1, index + 1, packing);
        if ((with_next - common) * (packing.samples - 1) > common)
            return false;
    }
    return 8 * common >= sequence.length;
}

/* A group shares its common start, and lone sequences may share theirs. */
static PrefixGroup prefix_group_at(Sequences all, int first, Packing packing) {
    Sequences members = sequences_group(all, first);
    int shared = packing.share_prefixes ? members.items->length : 0;
    for (int i = 0; i < members.count; i++)
        shared = common_start(all, first, shared, first + i, packing);
    for (bool lone = members.count == 1; lone && first + members.count < all.count;) {
        Sequences next = sequences_group(all, first + members.count);
        int64_t common = common_start(all, first, shared, first + members.count, packing);
        bool saves_less = common * members.count < (int64_t)shared * (members.count - 1);
        if (next.count > 1 || saves_less ||
            !is_worth_joining(all, first + members.count, common, packing))
            break;
        shared = (int)common;
        members.count++;
    }
    return (PrefixGroup){members, members.count > 1 ? shared : 0};
}

/* What a micro-batch must have room for. A shared token may be an output of several sequences. */
typedef struct {
    int64_t tokens, outputs;
} Load;

static Load load_with(Load load, Sequences more, int shared) {
    return (Load){load.tokens + sequences_tokens(more) - (int64_t)shared * more.count,
                  load.outputs + sequences_outputs(more)};
}

static bool load_fits(Load load, int limit) {
    return MAX(load.tokens, load.outputs) <= limit;
}

/* The first of the even parts of lone sequences that are too much for one micro-batch. */
static Sequences first_members(PrefixGroup group, int limit) {
    Load whole = load_with((Load){0}, group.members, group.shared), load = {group.shared, 0};
    int64_t parts =
        MAX(CEIL_DIV(whole.tokens, MAX(1, limit - group.shared)), CEIL_DIV(whole.outputs, limit));
    Sequences part = {group.members.items, 0};
    for (; part.count < CEIL_DIV(group.members.count, parts); part.count++) {
        load = load_with(load, (Sequences){part.items + part.count, 1}, group.shared);
        if (part.count > 0 && !load_fits(load, limit))
            break;
    }
    return part;
}

Sequences sequences_sharing_part(Sequences all, int first, int token_limit, int prompt_limit,
                                 Packing packing) {
    Sequences part = {all.items + first, 0};
    for (Load load = {0}; first + part.count < all.count;) {
        PrefixGroup group = prefix_group_at(all, first + part.count, packing);
        load = load_with((Load){load.tokens + group.shared, load.outputs}, group.members,
                         group.shared);
        if (part.count > 0 && !load_fits(load, token_limit))
            break;
        if (!load_fits(load, prompt_limit) && sequences_group(group.members, 0).count == 1)
            return first_members(group, prompt_limit);
        part.count += group.members.count;
    }
    return part;
}

BatchSize batch_measure(Sequences sequences, Packing packing) {
    BatchSize size = {.picks = (int)sequences_outputs(sequences)};
    for (int first = 0; first < sequences.count;) {
        PrefixGroup group = prefix_group_at(sequences, first, packing);
        int count = group.members.count;
        size.tokens += (int)sequences_tokens(group.members) - group.shared * (count - 1) +
                       packing.reads_last * count;
        size.spans += count + (group.shared > 0);
        first += count;
    }
    return size;
}

Batch batch_carve(Arena *arena, BatchSize size) {
    Batch batch = {.size = size};
    TAKE(arena, batch.ids, size.tokens);
    TAKE(arena, batch.positions, size.tokens);
    TAKE(arena, batch.text_lengths, size.tokens);
    TAKE(arena, batch.seeds, size.tokens);
    TAKE(arena, batch.spans, size.spans);
    TAKE(arena, batch.picks, size.picks);
    TAKE(arena, batch.targets, size.picks);
    return batch;
}

/* Appends positions [from, to) of a member as a span, and gives its index. */
static int add_span(Batch *batch, Sequences members, int index, int from, int to, int parent,
                    Packing packing) {
    Sequence sequence = members.items[index];
    int length = text_length(members, index, packing);
    BatchSize *size = &batch->size;
    batch->spans[size->spans] = (Span){size->tokens, to - from, parent};
    span_summary_add(&batch->summary, batch->spans[size->spans]);
    for (int position = from; position < to; position++, size->tokens++) {
        batch->ids[size->tokens] = sequence.ids[position];
        batch->positions[size->tokens] = position;
        batch->text_lengths[size->tokens] = length;
        batch->seeds[size->tokens] =
            random_derive(random_derive(packing.key, sequence.key), position);
    }
    return size->spans++;
}

static void add_prefix_group(Batch *batch, PrefixGroup group, Packing packing) {
    Sequences members = group.members;
    int shared = group.shared, shared_start = batch->size.tokens;
    int parent = shared ? add_span(batch, members, 0, 0, shared, -1, packing) : -1;
    for (int i = 0; i < members.count; i++) {
        Sequence sequence = members.items[i];
        int own_start = batch->size.tokens - shared;
        add_span(batch, members, i, shared, sequence.length + packing.reads_last, parent, packing);
        for (int position = sequence.first_output; position < sequence.length; position++) {
            if (sequence.skipped && sequence.skipped[position])
                continue;
            int pick = batch->size.picks++;
            batch->picks[pick] = position + (position < shared ? shared_start : own_start);
            batch->targets[pick] = packing.targets ? sequence.ids[position + 1] : 0;
        }
    }
}

void batch_fill(Batch *batch, Sequences sequences, Packing packing) {
    batch->size = (BatchSize){0};
    batch->summary = (SpanSummary){0};
    for (int first = 0; first < sequences.count;) {
        PrefixGroup group = prefix_group_at(sequences, first, packing);
        add_prefix_group(batch, group, packing);
        first += group.members.count;
    }
}
