/* A conversation: a line of stdin is a message, and its answer goes to stdout as it is drawn. All
 * else goes to stderr. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "data/chat/answer.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/episodes.h"
#include "orchestrator/infer/inference.h"
#include "orchestrator/infer/streaming_decoder.h"

/* Some contexts would take gigabytes, so memory is reserved for a prompt of this many tokens, and
 * doubled when the conversation outgrows it. */
enum { FIRST_RESERVED_TOKENS = 2048 };

#define RULE "------------------------------"

/* Under the Human/Assistant form a model may go on to write the next question. And those that
 * DeepSpeed-Chat trained spell its end of text in ordinary tokens. */
static const char *const plain_stops[] = {HUMAN_MARKER, "<|endoftext|>", NULL};
static const char *const no_stops[] = {NULL};

typedef struct {
    Inference job;
    bool interactive;
    int tokens, new_tokens; /* the most of a prompt with its answer, and of an answer */
    int wanted_room;        /* old rounds are forgotten to leave an answer this much */
    char *line;             /* getline()'s */
    size_t line_capacity, line_number;
    Text message; /* that line as valid UTF-8 */

    int round, answers; /* since the last `clear`; in all */
    Text system, turns; /* each a conversation, or empty */
    Text prompt;        /* the system's turn, and the latest of the others that fit */
    TokenList prompt_ids;

    StreamingDecoder decoder;
    int streamed;  /* tokens of the answer */
    Status status; /* of showing them */
} ChatSession;

static void add_turn(Text *conversation, Speaker speaker, Str bytes) {
    conversation_open_turn(conversation, speaker);
    text_append_repaired(conversation, bytes);
}

static Status flush_shown(Text *shown) {
    TRY(text_status(shown));
    fwrite(text_str(shown).bytes, 1, shown->length, stdout);
    text_clear(shown);
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(ERR_SYSTEM, "cannot write the answer: %s", strerror(errno));
    return OK;
}

static bool on_token(void *context, int32_t id) {
    ChatSession *chat = context;
    chat->streamed++;
    if (chat->status == OK)
        chat->status = streaming_decoder_push(&chat->decoder, id, &chat->job.line);
    if (chat->status == OK)
        chat->status = flush_shown(&chat->job.line);
    return chat->status == OK && !chat->decoder.ended;
}

static Status reserve(ChatSession *chat, int prompt_length) {
    Inference *job = &chat->job;
    int64_t reserved = FIRST_RESERVED_TOKENS;
    if (prompt_length <= job->rollout.limits.prompt_length)
        return OK;
    rollout_free(&job->rollout);
    while (reserved < prompt_length)
        reserved *= 2;
    RolloutLimits limits = {1, (int)MIN(reserved, chat->tokens - 1), chat->new_tokens};
    TRY(rollout_create(&job->rollout, limits));
    return inference_load_for_generation(job, limits, (TokenCallback){on_token, chat});
}

static Status chat_session_open(ChatSession *chat, const Settings *settings) {
    Inference *job = &chat->job;
    const Encoder *encoder = &job->model.encoder;
    TRY(inference_open(job));
    TRY(lengths_new_tokens(&job->model, &settings->lengths, &chat->new_tokens));
    TRY(model_folder_length(&job->model, "--max_seq_len", settings->lengths.max_seq_len, INT32_MAX,
                            &chat->tokens));
    chat->wanted_room = settings->lengths.max_answer_seq_len != AUTO
                            ? chat->new_tokens
                            : MIN(chat->new_tokens, CEIL_DIV(chat->tokens, 4));
    if (chat->wanted_room >= chat->tokens)
        return FAIL(ERR_INPUT,
                    "--max_new_tokens %d leaves no room for a message in a conversation of %d "
                    "tokens; lower it, or raise --max_seq_len",
                    chat->new_tokens, chat->tokens);
    TRY(reserve(chat, 1));

    const char *form = encoder->chat.present ? chat_name(&encoder->chat) : PLAIN_CHAT;
    chat->decoder = (StreamingDecoder){
        .tokenizer = encoder->tokenizer,
        .stop_strings =
            template_writes_transcripts(&encoder->chat.standard) ? plain_stops : no_stops,
        .shows_special = !chat_answer_decoding(&encoder->chat).skip_special};
    chat->interactive = isatty(STDIN_FILENO);
    if (settings->system_message)
        add_turn(&chat->system, SPEAKER_SYSTEM, str_from(settings->system_message));
    log_note("chat template: %s. A line is a message; `clear` starts again, and `quit` ends.",
             form);
    return text_status(&chat->system);
}

static void chat_session_close(ChatSession *chat) {
    streaming_decoder_free(&chat->decoder);
    token_list_free(&chat->prompt_ids);
    text_free(&chat->prompt);
    text_free(&chat->turns);
    text_free(&chat->system);
    text_free(&chat->message);
    free(chat->line);
    inference_close(&chat->job);
}

static Status encode(ChatSession *chat, Str turns, bool *fits) {
    text_clear(&chat->prompt);
    text_append(&chat->prompt, text_str(&chat->system));
    text_append(&chat->prompt, turns);
    TRY(text_status(&chat->prompt));
    chat->prompt_ids.count = 0;
    TRY(encode_prompt(&chat->job.model.encoder, text_str(&chat->prompt), &chat->prompt_ids));
    *fits = chat->prompt_ids.count <= (size_t)(chat->tokens - chat->wanted_room);
    return OK;
}

/* Takes the oldest question and its answer off `turns`, unless only a question is left. */
static bool drop_round(Str *turns) {
    Turn question, reply;
    return conversation_next(turns, &question) && conversation_next(turns, &reply);
}

/* Sets the prompt to the message and as many earlier rounds as fit, and forgets the others. If the
 * message does not fit alone, it is the one that is forgotten. */
static Status take_message(ChatSession *chat, Str message, bool *fits) {
    size_t earlier = chat->turns.length;
    add_turn(&chat->turns, SPEAKER_USER, message);
    TRY(text_status(&chat->turns));
    Str kept = text_str(&chat->turns);
    int dropped = 0;
    TRY(encode(chat, kept, fits));
    for (; !*fits && drop_round(&kept); dropped++)
        TRY(encode(chat, kept, fits));
    if (chat->job.settings->lengths.max_answer_seq_len == AUTO)
        *fits = chat->prompt_ids.count < (size_t)chat->tokens;
    if (!*fits) {
        chat->turns.length = earlier;
    } else if (dropped > 0) {
        log_note("the conversation is over %d tokens, so the model forgets its %d oldest round%s",
                 chat->tokens - chat->wanted_room, dropped, dropped == 1 ? "" : "s");
        memmove(chat->turns.bytes, kept.bytes, kept.length);
        chat->turns.length = kept.length;
    }
    return OK;
}

/* A person can try again, but a script would take the next answer for this one. */
static Status refuse_message(const ChatSession *chat) {
    const char *with = chat->system.length ? " and --system" : "";
    Status status =
        chat->job.settings->lengths.max_answer_seq_len == AUTO
            ? FAIL(ERR_INPUT,
                   "the message takes %zu tokens with its template%s, which leaves no room for an "
                   "answer in %d; shorten it",
                   chat->prompt_ids.count, with, chat->tokens)
            : FAIL(ERR_INPUT,
                   "the message takes %zu tokens with its template%s, and only %d fit beside "
                   "--max_new_tokens %d; shorten one of them",
                   chat->prompt_ids.count, with, chat->tokens - chat->new_tokens, chat->new_tokens);
    if (!chat->interactive)
        return AT(status, "stdin:%zu", chat->line_number);
    log_warning("%s", status_message());
    return OK;
}

static Status answer(ChatSession *chat) {
    Inference *job = &chat->job;
    const Settings *settings = job->settings;
    TRY(reserve(chat, (int)chat->prompt_ids.count));
    Episode *episode = job->rollout.episodes;
    job->rollout.count = chat->streamed = 0;
    streaming_decoder_free(&chat->decoder);
    rollout_add(&job->rollout, (Tokens){chat->prompt_ids.ids, (int)chat->prompt_ids.count},
                text_str(&chat->prompt), episode_key(settings->run.seed, chat->answers++));
    int room = MIN(chat->tokens - episode->prompt_length,
                   config_room(&job->model.config, episode->prompt_length));
    episode->answer_limit = MIN(chat->new_tokens, MAX(1, room));
    TRY(engine_generate(job->engine, &job->rollout, model_folder_stop_tokens(&job->model, false),
                        NULL));
    if (chat->streamed < episode_words(episode).count) /* the last of an answer that was cut off */
        on_token(chat, episode_words(episode).ids[chat->streamed]);
    TRY(chat->status);
    TRY(streaming_decoder_finish(&chat->decoder, &job->line));
    text_add(&job->line, "\n");
    TRY(flush_shown(&job->line));
    if (!episode->stopped && !chat->decoder.ended)
        log_note("(cut off at %d tokens)", episode->answer_length);

    conversation_open_turn(&chat->turns, SPEAKER_ASSISTANT);
    chat_read_answer(&job->model.encoder.chat, episode->prompt,
                     streaming_decoder_text(&chat->decoder), false, &chat->turns);
    return text_status(&chat->turns);
}

static Status respond(ChatSession *chat, Str message) {
    bool fits;
    if (str_equal(message, str_from("clear"))) {
        text_clear(&chat->turns);
        chat->round = 0;
        return OK;
    }
    TRY(take_message(chat, message, &fits));
    if (!fits)
        return refuse_message(chat);
    log_note(RULE " Round %d " RULE, ++chat->round);
    return answer(chat);
}

/* Skips blank lines. At the end of the input, `message` is empty. */
static Status read_message(ChatSession *chat, Str *message) {
    for (*message = (Str){0}; message->length == 0; chat->line_number++) {
        fputs(chat->interactive ? "> " : "", stderr);
        ssize_t length = getline(&chat->line, &chat->line_capacity, stdin);
        if (length < 0) {
            fputs(chat->interactive ? "\n" : "", stderr);
            return feof(stdin) ? OK : FAIL(ERR_SYSTEM, "cannot read stdin: %s", strerror(errno));
        }
        text_clear(&chat->message);
        text_append_repaired(&chat->message, (Str){chat->line, (size_t)length});
        TRY(text_status(&chat->message));
        *message = str_trim(text_str(&chat->message));
    }
    return OK;
}

Status chat_run(const Settings *settings) {
    ChatSession chat = {.job.settings = settings};
    Status status;
    TRY_GOTO(chat_session_open(&chat, settings));
    for (Str message;;) {
        TRY_GOTO(read_message(&chat, &message));
        if (message.length == 0 || str_equal(message, str_from("quit")))
            break;
        TRY_GOTO(respond(&chat, message));
    }
done:
    chat_session_close(&chat);
    return status;
}
