#include "base/rollout.h"

#include "base/random.h"

static void carve(Rollout *rollout, Arena *arena) {
    RolloutLimits limits = rollout->limits;
    TAKE(arena, rollout->episodes, limits.episodes);
    TAKE(arena, rollout->sequences, limits.episodes);
    TAKE(arena, rollout->turns, limits.episodes);
    for (int i = 0; i < limits.episodes; i++) {
        Episode episode = {0};
        TAKE(arena, episode.ids, size_add(limits.prompt_length, limits.answer_length));
        TAKE(arena, episode.skipped, size_add(limits.prompt_length, limits.answer_length));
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
    for (int i = 0; rollout->memory && i < rollout->limits.episodes; i++)
        text_free(&rollout->episodes[i].history);
    free(rollout->memory);
    *rollout = (Rollout){0};
}

void rollout_add(Rollout *rollout, Tokens prompt, Str text, uint64_t key) {
    assert(rollout->count < rollout->limits.episodes);
    assert(prompt.count >= 1 && prompt.count <= rollout->limits.prompt_length);
    Episode *episode = &rollout->episodes[rollout->count++];
    if (episode->observed > 0)
        memset(episode->skipped, 0, episode_length(episode));
    memcpy(episode->ids, prompt.ids, (size_t)prompt.count * sizeof *prompt.ids);
    episode->prompt = text;
    episode->columns = (Str){0};
    episode->prompt_length = prompt.count;
    episode->answer_length = 0;
    episode->stopped = episode->at_stop_string = false;
    episode->answer_limit = rollout->limits.answer_length;
    episode->key = key;
    episode->score = episode->checker_score = 0;
    score_parts_clear(episode->parts);
    episode->open = true;
    episode->out_of_room = episode->unscored = false;
    episode->earlier_turns = episode->earlier_tokens = episode->observed = 0;
    text_clear(&episode->history);
}

Rollout rollout_slice(const Rollout *rollout, int first, int count) {
    return (Rollout){.episodes = rollout->episodes + first,
                     .count = MIN(count, rollout->count - first),
                     .sequences = rollout->sequences + first,
                     .turns = rollout->turns + first,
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
            .length = episode_length(episode) - 1,
            .first_output = episode->prompt_length - 1,
            .key = episode->key,
            .skipped = episode->observed > 0 ? episode->skipped : NULL,
        };
    }
    return (Sequences){rollout->sequences, rollout->count};
}

Rollout rollout_next_turns(const Rollout *rollout) {
    Rollout turns = {rollout->turns, .sequences = rollout->sequences, .limits = rollout->limits};
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        if (e->open)
            turns.episodes[turns.count++] = (Episode){
                .ids = e->ids,
                .prompt_length = episode_length(e),
                .answer_limit = episode_room(e),
                .key = e->earlier_turns > 0 ? random_derive(~e->key, e->earlier_turns) : e->key,
                .whole = e,
                .logprobs = e->logprobs + e->answer_length,
                .entropies = e->entropies + e->answer_length,
            };
    return turns;
}

Episode *episode_take_turn(const Episode *turn) {
    Episode *episode = turn->whole;
    episode->answer_length += turn->answer_length;
    episode->stopped = turn->stopped;
    episode->at_stop_string = turn->at_stop_string;
    return episode;
}

void episode_observe(Episode *episode, Tokens observation) {
    assert(observation.count < episode_room(episode));
    for (int i = 0, at = episode_length(episode); i < observation.count; i++, at++) {
        episode->ids[at] = observation.ids[i];
        episode->skipped[at - 1] = true;
    }
    episode->observed += observation.count;
    episode->earlier_tokens = episode_answer(episode).count;
    episode->earlier_turns++;
    episode->open = true;
}
