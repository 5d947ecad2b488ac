#include "reward/judge.h"

#include "base/log.h"

/* Tokens that a template may add to a text, its default system prompt included. */
enum { TEMPLATE_ROOM = 256 };

Status judge_create(Judge *judge, Encoder *encoder, int context, const Encoder *policy,
                    RolloutLimits limits) {
    bool same = encoders_agree(encoder, policy) && (!encoder->tokenizer || !policy->tokenizer ||
                                                    encoder->chat.form == policy->chat.form);
    int longest = limits.prompt_length + limits.answer_length + 1;
    /* Another tokenizer may take several tokens for one; a text of bytes about four. */
    int64_t needed =
        same ? longest : 8 * (int64_t)longest + (encoder->chat.form ? TEMPLATE_ROOM : 0);
    *judge = (Judge){
        .encoder = encoder, .policy = same ? NULL : policy, .limit = (int)MIN(context, needed)};
    TRY(ALLOC(judge->sequences, limits.episodes));
    TRY(ALLOC(judge->ids, (size_t)limits.episodes * judge->limit));
    return GROW(judge->text_ids.ids, judge->text_ids.capacity, longest);
}

void judge_free(Judge *judge) {
    free(judge->sequences);
    free(judge->ids);
    token_list_free(&judge->text_ids);
    text_free(&judge->written);
    text_free(&judge->answer);
}

/* The answer as a row would hold it, so that the reward model's own template can render it. */
static Status read_answer(Judge *judge, const Episode *episode) {
    text_clear(&judge->written);
    text_clear(&judge->answer);
    TRY(tokenizer_decode(judge->policy->tokenizer, episode_words(episode), AS_ANSWER,
                         &judge->written));
    chat_read_answer(&judge->policy->chat, episode->prompt, text_str(&judge->written),
                     &judge->answer);
    return text_status(&judge->answer);
}

/* Sets judge->text_ids. */
static Status spell(Judge *judge, const Episode *episode) {
    TokenList *ids = &judge->text_ids;
    Tokens words = episode_words(episode);
    ids->count = 0;
    if (judge->policy) {
        TRY(read_answer(judge, episode));
        return encode_text(judge->encoder, episode->prompt, text_str(&judge->answer), ids,
                           &(int){0});
    }
    /* The policy's table may have rows beyond the tokenizer, and they spell nothing. */
    for (int i = 0; i < episode->prompt_length + words.count; i++)
        if (episode->ids[i] < judge->encoder->vocabulary)
            TRY(token_list_push(ids, episode->ids[i]));
    return token_list_push(ids, judge->encoder->chat.terminator);
}

static void keep_score(void *episodes, Reading reading) {
    ((Episode *)episodes)[reading.first].score = reading.outputs[0];
}

static Status score(void *context, Rollout *rollout) {
    Judge *judge = context;
    const TokenList *text = &judge->text_ids;
    for (int i = 0; i < rollout->count; i++) {
        TRY(spell(judge, &rollout->episodes[i]));
        judge->text_ids.count -= judge->encoder->scores_as_upstream && text->count > 1;
        int length = (int)MIN(text->count, (size_t)judge->limit);
        if ((size_t)length < text->count && !judge->warned) {
            log_warning("a text of %zu tokens is too long for the reward model, which scores the "
                        "last %d of such texts; lower --max_prompt_seq_len or --max_answer_seq_len",
                        text->count, length);
            judge->warned = true;
        }
        int32_t *ids = judge->ids + (size_t)i * judge->limit;
        memcpy(ids, text->ids + text->count - length, length * sizeof *ids);
        judge->sequences[i] = (Sequence){.ids = ids, .length = length, .first_output = length - 1};
    }
    return engine_evaluate(judge->engine, (Sequences){judge->sequences, rollout->count},
                           (Objective){keep_score, rollout->episodes, 0});
}

RewardSource judge_source(Judge *judge) {
    return (RewardSource){score, judge};
}
