#include "engine/micro_batch.h"

/* A low limit is there to save memory, so the answers never get more than this many times it. */
enum { MOST_EXCESS = 8 };

int samples_prompt_limit(RolloutLimits samples, int token_limit) {
    int64_t allowed =
        MAX(token_limit, MIN(samples.prompt_length, (int64_t)MOST_EXCESS * token_limit));
    int64_t answers = MIN(allowed, (int64_t)samples.episodes * samples.answer_length);
    return samples.episodes > 1 ? samples.prompt_length + (int)answers : 0;
}

/* The ranks that are yet to come in this round are left their share of the sequences. */
static Sequences sharing_part(BatchSplit split, int first, int rank) {
    Sequences call = split.call;
    int end = first + CEIL_DIV(call.count - first, split.world->size - rank);
    while (end < call.count && call.items[end].joins_previous)
        end++;
    return sequences_sharing_part((Sequences){call.items, end}, first, split.token_limit,
                                  split.prompt_limit, split.packing);
}

/* The tokens that are left, spread over whole rounds. A few rounds' look ahead is enough. */
static int64_t even_share(BatchSplit split, int first, int rank) {
    int64_t ranks = split.world->size, limit = split.token_limit, ahead = 0;
    for (int i = first; i < split.call.count && ahead < 4 * ranks * limit; i++)
        ahead += split.call.items[i].length;
    int64_t parts = CEIL_DIV(rank + MAX(1, CEIL_DIV(ahead, limit)), ranks) * ranks - rank;
    return ahead / parts;
}

static Sequences fair_part(BatchSplit split, int first, int rank) {
    Sequences call = split.call, part = {call.items + first, 0};
    if (split.packing.share_prefixes && split.packing.samples > 1)
        return sharing_part(split, first, rank);
    if (split.world->size == 1)
        return sequences_part(call, first, split.token_limit);
    int64_t share = even_share(split, first, rank);
    for (int64_t tokens = 0; first + part.count < call.count;) {
        Sequences group = sequences_group(call, first + part.count);
        int64_t size = sequences_tokens(group);
        if (tokens > 0 && (tokens + size / 2 > share || tokens + size > split.token_limit))
            break;
        part.count += group.count;
        tokens += size;
    }
    return part;
}

Sequences round_part(BatchSplit split, int first, int rank) {
    Sequences part = fair_part(split, first, rank), fitting = {part.items, 0};
    if (!split.packing.reads_last)
        return part;
    for (int64_t tokens = 0; fitting.count < part.count;) {
        Sequences group = sequences_group(part, fitting.count);
        tokens += sequences_tokens(group) + group.count;
        if (fitting.count > 0 && tokens > split.token_limit)
            break;
        fitting.count += group.count;
    }
    return fitting;
}

Round round_at(BatchSplit split, int first) {
    Round round = {.first = first, .end = first, .most_outputs = 1};
    for (int rank = 0; rank < split.world->size; rank++) {
        Sequences part = round_part(split, round.end, rank);
        int outputs = (int)sequences_outputs(part);
        if (rank == split.world->rank)
            round.own = part;
        round.most_outputs = MAX(round.most_outputs, outputs);
        round.end += part.count;
    }
    return round;
}
