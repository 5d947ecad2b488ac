/* Prompts, their answers, and what each of the four models says about them. */
#pragma once

#include "base/batch.h"
#include "base/text.h"
#include "base/tokens.h"

typedef struct {
    Str prompt;   /* as text, for a reward model with another tokenizer */
    Str columns;  /* empty, or the prompt's row as a JSON object, for a checker */
    int32_t *ids; /* the prompt, then the answer */
    int prompt_length;
    int answer_length;   /* at least 1: a stop token is an action like any other */
    int answer_limit;    /* a long prompt may leave less than the rollout allows */
    bool stopped;        /* by a stop token or a stop string; otherwise the answer was cut off */
    bool at_stop_string; /* then the last token is part of the text */
    uint64_t key;        /* names the episode for sampling and dropout */
    double score;        /* raw: the reward model's plus the checker's */
    double checker_score;

    /* [answer_length]. Entry k is about the choice of the answer's token k. */
    float *logprobs, *entropies; /* of the policy that answered */
    float *ref_logprobs, *values;
    float *rewards, *advantages, *returns;
} Episode;

typedef struct {
    int episodes, prompt_length, answer_length;
} RolloutLimits;

typedef struct {
    Episode *episodes;
    int count;
    Sequence *sequences; /* [count] room for rollout_sequences() */
    RolloutLimits limits;
    void *memory; /* NULL in a slice */
    size_t bytes;
} Rollout;

MUST_USE Status rollout_create(Rollout *rollout, RolloutLimits limits);
void rollout_free(Rollout *rollout);

/* Starts one more episode. The ids are copied; the text is borrowed. */
void rollout_add(Rollout *rollout, Tokens prompt, Str text, uint64_t key);

/* Up to `count` episodes from `first` on. They stay the rollout's. */
Rollout rollout_slice(const Rollout *rollout, int first, int count);

/* Each run of `group` episodes stays together. */
void rollout_shuffle(Rollout *rollout, int group, uint64_t key);

/* Each episode as a sequence with one output for each token of its answer. */
Sequences rollout_sequences(const Rollout *rollout);

static inline Tokens episode_answer(const Episode *episode) {
    return (Tokens){episode->ids + episode->prompt_length, episode->answer_length};
}

/* The answer without its stop token. */
static inline Tokens episode_words(const Episode *episode) {
    bool has_stop_token = episode->stopped && !episode->at_stop_string;
    return (Tokens){episode_answer(episode).ids, episode->answer_length - has_stop_token};
}
