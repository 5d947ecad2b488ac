/* Between examples, episodes and text, for the commands that generate. */
#pragma once

#include "base/random.h"
#include "data/examples/examples.h"
#include "orchestrator/setup/model_folder.h"
#include "reward/score_parts.h"

typedef struct {
    double temperature; /* 0 is greedy */
    bool ignore_eos;
    Words stop;
    int top_k;
    double top_p, min_p;
} GenerationOptions;

/* A command gives the engine so many batches of prompts at once, so that a finished answer's place
 * goes to a waiting one, and a system prompt stays in the cache. */
enum { BATCHES_PER_CALL = 8 };

/* Sets how an engine draws, and its stop strings, which borrow the policy's tokenizer. */
void generation_configure(EngineOptions *options, const GenerationOptions *generation,
                          const ModelFolder *policy);

/* Names what is drawn for the prompt of this index, outside training. */
static inline uint64_t episode_key(uint64_t seed, int index) {
    return random_derive(random_derive(seed, RANDOM_EVALUATION), index);
}

/* Starts an episode from one of the prompts. */
void episodes_add(Rollout *rollout, const Examples *prompts, size_t index, uint64_t key);

/* Refills the rollout with as many prompts as it takes, from `first` on. What is drawn for a prompt
 * depends only on the seed and its index. */
void episodes_fill(Rollout *rollout, const Examples *prompts, int first, uint64_t seed);

/* Appends the answer's last turn as chat_answer_decoding() has it, without its stop token: as it
 * is, or as a JSON string. */
MUST_USE Status episode_decode(Text *text, const ModelFolder *policy, const Episode *episode);
MUST_USE Status episode_write_answer(Text *json, const ModelFolder *policy, const Episode *episode);
/* The same for people to read, with the earlier turns and the observations. */
MUST_USE Status episode_decode_turns(Text *text, const ModelFolder *policy, const Episode *episode);
MUST_USE Status episode_write_transcript(Text *json, const ModelFolder *policy,
                                         const Episode *episode);
/* All of those as a JSON list of messages. */
MUST_USE Status episode_write_messages(Text *json, const ModelFolder *policy,
                                       const Episode *episode);
/* Appends to a JSON object's members the "scores" and the "history", where the episode has any. */
void json_write_outcome(Text *json, const PartNames *names, const Episode *episode);
/* A prompt, which may be a conversation, as a JSON string; and ids as a JSON array. */
void json_write_prompt(Text *json, Str prompt);
void json_write_ids(Text *json, Tokens tokens);

/* Prints a line of results, and clears it. */
MUST_USE Status print_line(Text *line);

/* Each prints one line, with the start of the text. An answer's has its label, if any, and score.
 */
MUST_USE Status episode_print_prompt(const char *head, const Episode *episode);
MUST_USE Status episode_print_answer(const char *label, const ModelFolder *policy,
                                     const Episode *episode);
