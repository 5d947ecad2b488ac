/* Prompts, their answers, and what each of the four models says about them.
 *
 * An answer may have several turns, with a checker's observations between them. Those tokens are in
 * `ids` and nowhere else: lengths and columns count only the policy's own. So to a loss or an
 * estimator an observation is part of the state that follows a token, and needs no mask. */
#pragma once

#include <math.h>

#include "base/batch.h"
#include "base/text.h"
#include "base/tokens.h"

enum { MAX_SCORE_PARTS = 32 };

typedef struct Episode {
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
    double parts[MAX_SCORE_PARTS]; /* of that, by name; NaN for those that it lacks */

    bool open;        /* a turn is still to be answered or judged, where there is a checker */
    bool out_of_room; /* an observation did not fit, though a turn was left */
    bool unscored;    /* it ended on an observation for which no turn or no room was left */
    int earlier_turns;
    int earlier_tokens;    /* from the prompt to the latest turn */
    int observed;          /* those of them that are not the policy's */
    bool *skipped;         /* as in a Sequence, for the observed */
    Text history;          /* the earlier turns and observations, as a conversation */
    struct Episode *whole; /* for one of rollout_next_turns(), the episode that it is a turn of */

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
    Episode *turns;      /* [count] and for rollout_next_turns() */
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

/* Each episode as a sequence with one output for each of the policy's tokens. */
Sequences rollout_sequences(const Rollout *rollout);

/* For each open episode a lone turn to be generated, whose prompt is all that the episode has so
 * far. The turn is written into the episode's own memory. */
Rollout rollout_next_turns(const Rollout *rollout);
/* Makes such a turn, once it has ended, the latest of its episode, and gives that. */
Episode *episode_take_turn(const Episode *turn);
/* Appends an observation, which must leave room for a token, and opens the next turn. */
void episode_observe(Episode *episode, Tokens observation);

static inline int episode_length(const Episode *episode) {
    return episode->prompt_length + episode->answer_length + episode->observed;
}

/* The tokens that may still follow, whether the policy's or observed. */
static inline int episode_room(const Episode *episode) {
    return episode->answer_limit - episode->answer_length - episode->observed;
}

static inline bool episode_may_go_on(const Episode *episode, int max_turns) {
    return episode->stopped && episode_room(episode) > 0 && episode->earlier_turns + 1 < max_turns;
}

/* It ran out of tokens or turns. */
static inline bool episode_is_cut(const Episode *episode) {
    return !episode->stopped || episode->out_of_room || episode->unscored;
}

/* All that follows the prompt. */
static inline Tokens episode_answer(const Episode *episode) {
    return (Tokens){episode->ids + episode->prompt_length,
                    episode->answer_length + episode->observed};
}

/* Whether the policy wrote token k of that. */
static inline bool episode_is_own(const Episode *episode, int k) {
    return episode->observed == 0 || !episode->skipped[episode->prompt_length + k - 1];
}

/* The answer without its last stop token; and only the latest turn of that. */
static inline Tokens episode_all_words(const Episode *episode) {
    Tokens words = episode_answer(episode);
    words.count -= episode->stopped && !episode->at_stop_string;
    return words;
}

static inline Tokens episode_words(const Episode *episode) {
    Tokens all = episode_all_words(episode);
    return (Tokens){all.ids + episode->earlier_tokens, all.count - episode->earlier_tokens};
}

static inline void score_parts_clear(double parts[MAX_SCORE_PARTS]) {
    for (int i = 0; i < MAX_SCORE_PARTS; i++)
        parts[i] = NAN;
}

/* NaN only if both are. */
static inline double score_part_add(double a, double b) {
    return isnan(a) ? b : isnan(b) ? a : a + b;
}
