#include "orchestrator/infer/episodes.h"

#include <errno.h>
#include <stdio.h>

#include "base/json.h"
#include "base/log.h"
#include "data/chat/answer.h"

enum { SHOWN_BYTES = 150 };

static Status spell_token(void *tokenizer, int32_t id, Text *bytes) {
    return tokenizer_decode(tokenizer, (Tokens){&id, 1},
                            (DecodeOptions){.continuation = true, .raw = true}, bytes);
}

void generation_configure(EngineOptions *options, const GenerationOptions *generation,
                          const ModelFolder *policy) {
    options->filter =
        (SampleFilter){generation->top_k, (float)(1 - generation->top_p), (float)generation->min_p};
    options->stop_strings = (StopStrings){generation->stop.items, generation->stop.count,
                                          spell_token, policy->encoder.tokenizer};
}

void episodes_add(Rollout *rollout, const Examples *prompts, size_t index, uint64_t key) {
    int row = prompts->items[index].row;
    rollout_add(rollout, example_prompt(prompts, index), rows_prompt(prompts->rows, row), key);
    Episode *episode = &rollout->episodes[rollout->count - 1];
    episode->columns = rows_columns(prompts->rows, row);
    episode->answer_limit = MIN(episode->answer_limit, prompts->items[index].room);
}

void episodes_fill(Rollout *rollout, const Examples *prompts, int first, uint64_t seed) {
    rollout->count = 0;
    for (int i = first; i < prompts->count && rollout->count < rollout->limits.episodes; i++)
        episodes_add(rollout, prompts, i, episode_key(seed, i));
}

Status episode_decode(Text *text, const ModelFolder *policy, const Episode *episode) {
    return tokenizer_decode(policy->encoder.tokenizer, episode_words(episode),
                            chat_answer_decoding(&policy->encoder.chat), text);
}

Status episode_write_answer(Text *json, const ModelFolder *policy, const Episode *episode) {
    Text answer = {0};
    Status status = episode_decode(&answer, policy, episode);
    json_write_string(json, text_str(&answer));
    text_free(&answer);
    return status;
}

Status episode_decode_turns(Text *text, const ModelFolder *policy, const Episode *episode) {
    Str earlier = text_str(&episode->history);
    for (Turn turn; conversation_next(&earlier, &turn);) {
        bool observed = turn.speaker != SPEAKER_ASSISTANT;
        if (observed)
            text_printf(text, "[%s: ", speaker_names[turn.speaker]);
        text_append(text, turn.words);
        text_add(text, observed ? "]" : "");
    }
    return episode_decode(text, policy, episode);
}

Status episode_write_transcript(Text *json, const ModelFolder *policy, const Episode *episode) {
    Text words = {0};
    Status status = episode_decode_turns(&words, policy, episode);
    json_write_string(json, text_str(&words));
    text_free(&words);
    return status;
}

Status episode_write_messages(Text *json, const ModelFolder *policy, const Episode *episode) {
    Text turns = {0};
    text_append(&turns, text_str(&episode->history));
    conversation_open_turn(&turns, SPEAKER_ASSISTANT);
    Status status = episode_decode(&turns, policy, episode);
    conversation_write_messages(json, text_str(&turns));
    text_free(&turns);
    return status;
}

void json_write_outcome(Text *json, const PartNames *names, const Episode *episode) {
    parts_write_json(json, names, episode);
    if (episode->history.length == 0)
        return;
    text_add(json, ", \"history\": ");
    conversation_write_messages(json, text_str(&episode->history));
}

void json_write_prompt(Text *json, Str prompt) {
    Text words = {0};
    prompt_write_text(&words, prompt);
    json_write_string(json, text_str(&words));
    json->failed |= words.failed;
    text_free(&words);
}

void json_write_ids(Text *json, Tokens tokens) {
    text_printf(json, "[");
    for (int i = 0; i < tokens.count; i++)
        text_printf(json, "%s%d", i ? ", " : "", tokens.ids[i]);
    text_printf(json, "]");
}

Status print_line(Text *line) {
    TRY(text_status(line));
    log_result("%s", line->bytes);
    text_clear(line);
    return ferror(stdout) ? FAIL(ERR_SYSTEM, "cannot write the results: %s", strerror(errno)) : OK;
}

/* Prints the start of a JSON string, in which a model's control characters stay text. Frees it. */
static Status print_abridged(const char *head, Text *quoted, Status status) {
    if (status == OK && (status = text_status(quoted)) == OK) {
        size_t length = MIN(quoted->length, SHOWN_BYTES);
        while ((quoted->bytes[length] & 0xC0) == 0x80)
            length--;
        log_result("%s%.*s%s", head, (int)length, quoted->bytes,
                   length < quoted->length ? "..." : "");
    }
    text_free(quoted);
    return status;
}

Status episode_print_prompt(const char *head, const Episode *episode) {
    Text quoted = {0};
    json_write_prompt(&quoted, episode->prompt);
    return print_abridged(head, &quoted, OK);
}

Status episode_print_answer(const char *label, const ModelFolder *policy, const Episode *episode) {
    Text quoted = {0};
    char head[64];
    snprintf(head, sizeof head, "  %-*s%+7.2f  ", *label ? 11 : 0, label, episode->score);
    return print_abridged(head, &quoted, episode_write_transcript(&quoted, policy, episode));
}
