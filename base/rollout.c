#include "base/rollout.h"

#include "base/random.h"

static void carve(Rollout *rollout, Arena *arena) {
    RolloutLimits limits = rollout->limits;
    TAKE(arena, rollout->episodes, limits.episodes);
    TAKE(arena, rollout->sequences, limits.episodes);
    for (int i = 0; i < limits.episodes; i++) {
        Episode episode = {0};
        TAKE(arena, episode.ids, size_add(limits.prompt_length, limits.answer_length));
        float **columns[] = {&episode.logprobs, &episode.entropies, &episode.ref_logprobs,
                             &episode.values,   &episode.rewards,   &episode.advantages,
                             &episode.returns};
        for (size_t c = 0; c < COUNT_OF(columns); c++)
            TAKE(arena, *columns[c], limits.answer_length);
        if (rollout->episodes)
            rollout->episodes[i] = episode;
    }
}

Status rollout_create(Rollout *rollout, RolloutLimits limits) {
    *rollout = (Rollout){.limits = limits};
    Arena plan = {0};
    carve(rollout, &plan);
    Arena arena = {.size = plan.used};
    TRY(ALLOC(arena.block, arena.size));
    rollout->memory = arena.block;
    rollout->bytes = arena.size;
    carve(rollout, &arena);
    return OK;
}

void rollout_free(Rollout *rollout) {
    free(rollout->memory);
    *rollout = (Rollout){0};
}

void rollout_add(Rollout *rollout, Tokens prompt, Str text, uint64_t key) {
    assert(rollout->count < rollout->limits.episodes);
    assert(prompt.count >= 1 && prompt.count <= rollout->limits.prompt_length);
    Episode *episode = &rollout->episodes[rollout->count++];
    memcpy(episode->ids, prompt.ids, (size_t)prompt.count * sizeof *prompt.ids);
    episode->prompt = text;
    episode->columns = (Str){0};
    episode->prompt_length = prompt.count;
    episode->answer_length = 0;
    episode->stopped = episode->at_stop_string = false;
    episode->answer_limit = rollout->limits.answer_length;
    episode->key = key;
}

Rollout rollout_slice(const Rollout *rollout, int first, int count) {
    return (Rollout){.episodes = rollout->episodes + first,
                     .count = MIN(count, rollout->count - first),
                     .sequences = rollout->sequences + first,
                     .limits = rollout->limits};
}

void rollout_shuffle(Rollout *rollout, int group, uint64_t key) {
    for (int i = group; i < rollout->count; i++) {
        int place = (int)(random_derive(key, i / group) % (i / group + 1));
        Episode *other = &rollout->episodes[place * group + i % group];
        Episode moved = *other;
        *other = rollout->episodes[i];
        rollout->episodes[i] = moved;
    }
}

Sequences rollout_sequences(const Rollout *rollout) {
    for (int i = 0; i < rollout->count; i++) {
        const Episode *episode = &rollout->episodes[i];
        rollout->sequences[i] = (Sequence){
            .ids = episode->ids,
            .length = episode->prompt_length + episode->answer_length - 1,
            .first_output = episode->prompt_length - 1,
            .key = episode->key,
        };
    }
    return (Sequences){rollout->sequences, rollout->count};
}
