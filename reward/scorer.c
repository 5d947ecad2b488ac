#include "reward/scorer.h"

#include "base/log.h"
#include "data/chat/answer.h"

/* The most tokens that are planned for one of the policy's. A byte that is no whole character
 * becomes the three of U+FFFD; and a tokenizer of bytes takes about four for a word. */
enum { RESPELLED_GROWTH = 3, FOREIGN_GROWTH = 8 };

Status scorer_prompt_length(Encoder *encoder, Str prompt, int *length) {
    TokenList ids = {0};
    Fit fit = {0};
    Status status = encode_scored(encoder, prompt, str_from(""), INT32_MAX, &ids, &fit);
    token_list_free(&ids);
    *length = (int)fit.uncut;
    return status;
}

/* Transformers scores a text, whose tokens need not be those that the policy drew. But calls and
 * thoughts that special tokens set apart would not come back from a message's content. */
static bool reads_text(const Scorer *scorer) {
    return scorer->foreign || (scorer->encoder->scored == SCORED_WHOLE &&
                               chat_answer_decoding(&scorer->policy->chat).skip_special);
}

Status scorer_create(Scorer *scorer, Encoder *encoder, int context, const Encoder *policy,
                     RolloutLimits limits) {
    bool same_template = !encoder->tokenizer || !policy->tokenizer ||
                         chat_digest(&encoder->chat) == chat_digest(&policy->chat);
    bool same = same_template && encoders_agree(encoder, policy);
    *scorer = (Scorer){
        .encoder = encoder, .policy = policy, .foreign = !same, .same_template = same_template};
    int64_t growth = !same ? FOREIGN_GROWTH : reads_text(scorer) ? RESPELLED_GROWTH : 1;
    /* The tokens at the seam may change too. */
    scorer->limit = (int)MIN(context, limits.prompt_length + growth * (limits.answer_length + 1));
    TRY(ALLOC(scorer->sequences, limits.episodes));
    TRY(ALLOC(scorer->ids, (size_t)limits.episodes * scorer->limit));
    return GROW(scorer->text_ids.ids, scorer->text_ids.capacity, scorer->limit);
}

void scorer_free(Scorer *scorer) {
    free(scorer->sequences);
    free(scorer->ids);
    token_list_free(&scorer->text_ids);
    text_free(&scorer->written);
    text_free(&scorer->answer);
}

/* The answer as a row would hold it, so that the reward model's own template can render it. */
static Status read_answer(Scorer *scorer, const Episode *episode) {
    const Chat *chat = &scorer->policy->chat;
    bool has_turns = episode->history.length > 0 && chat_frames(chat, episode->prompt);
    Tokens words = has_turns ? episode_words(episode) : episode_all_words(episode);
    text_clear(&scorer->written);
    text_clear(&scorer->answer);
    TRY(tokenizer_decode(scorer->policy->tokenizer, words, chat_answer_decoding(chat),
                         &scorer->written));
    if (has_turns)
        chat_read_turns(chat, episode->prompt, text_str(&episode->history),
                        text_str(&scorer->written), &scorer->answer);
    else
        chat_read_answer(chat, episode->prompt, text_str(&scorer->written), scorer->same_template,
                         &scorer->answer);
    return text_status(&scorer->answer);
}

/* Sets scorer->text_ids. */
static Status spell(Scorer *scorer, const Episode *episode, Fit *fit) {
    TokenList *ids = &scorer->text_ids;
    Tokens words = episode_all_words(episode);
    ids->count = 0;
    /* Calls and their results come back from text even less than thoughts do. */
    if (episode->history.length > 0 ? scorer->foreign : reads_text(scorer)) {
        TRY(read_answer(scorer, episode));
        return encode_scored(scorer->encoder, episode->prompt, text_str(&scorer->answer),
                             scorer->limit, ids, fit);
    }
    /* The policy's table may have rows beyond the tokenizer, and they spell nothing. */
    for (int i = 0; i < episode->prompt_length + words.count; i++)
        if (episode->ids[i] < scorer->encoder->vocabulary)
            TRY(token_list_push(ids, episode->ids[i]));
    const Chat *chat = &scorer->encoder->chat;
    int32_t last = episode->ids[episode_length(episode) - 1];
    int32_t end = episode->stopped && chat_stops_at(chat, last) ? last : chat->terminator;
    return encode_close_scored(scorer->encoder, end, episode->prompt_length, scorer->limit, ids,
                               fit);
}

static void keep_score(void *episodes, GroupOutputs group) {
    ((Episode *)episodes)[group.first].score = group.outputs[0];
}

static Status score(void *context, Rollout *rollout) {
    Scorer *scorer = context;
    const TokenList *text = &scorer->text_ids;
    int32_t *ids = scorer->ids;
    for (int i = 0; i < rollout->count; i++, ids += text->count) {
        Fit fit;
        TRY(spell(scorer, &rollout->episodes[i], &fit));
        if (fit.uncut > (size_t)scorer->limit && !scorer->warned) {
            log_warning("an answer makes a text of %zu tokens for the reward model, which takes "
                        "%d; it scores the prompt and the start of such answers",
                        fit.uncut, scorer->limit);
            scorer->warned = true;
        }
        int length = (int)text->count;
        memcpy(ids, text->ids, length * sizeof *ids);
        scorer->sequences[i] = (Sequence){.ids = ids, .length = length, .first_output = length - 1};
    }
    return engine_evaluate(scorer->engine, (Sequences){scorer->sequences, rollout->count},
                           (Objective){keep_score, rollout->episodes, 0});
}

RewardSource scorer_source(Scorer *scorer) {
    return (RewardSource){score, scorer};
}
