#include "reward/checker.h"

#include <math.h>
#include <stdio.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "data/chat/answer.h"
#include "data/chat/observation.h"
#include "reward/grader.h"
#include "reward/redact.h"
#include "reward/requests.h"
#include "reward/subprocess.h"

static Status at_program(const Checker *checker, Status status) {
    return AT(status, "--reward_command %s", redact_command(checker->options.command).text);
}

static Status at_server(const Checker *checker, Status status) {
    return AT(status == ERR_NETWORK ? ERR_CHECKER : status, "--reward_url %s",
              redact_url(checker->options.url).text);
}

static bool asks(const Checker *checker, const CheckerPool *pool) {
    return pool && checker->world->rank == 0;
}

/* ---- Before the first round ---- */

Status checker_check_options(const CheckerOptions *options) {
    const char *flag = options->timeout > 0     ? "--reward_timeout"
                       : options->workers > 0   ? "--reward_workers"
                       : options->max_turns > 0 ? "--max_turns"
                                                : NULL;
    if (flag && !checker_is_external(options))
        return FAIL(ERR_USAGE, "%s is for a --reward_command or a --reward_url", flag);
    if (options->label_column && !options->url && !grader_needs_label(options->grader))
        return FAIL(ERR_USAGE, "--reward_label_column is for a --reward_url, or a --reward_checker "
                               "that compares; a --reward_command gets all the columns");
    return OK;
}

Status checker_open(Checker *checker, CheckerOptions options, const Encoder *policy, World *world,
                    int episodes) {
    *checker = (Checker){options, policy, world,
                         .reader = {options.max_turns > 0, .names = &checker->names}};
    TRY(checker_check_options(&options));
    if (options.timeout <= 0)
        checker->options.timeout = DEFAULT_CHECKER_TIMEOUT;
    if (options.workers > 1)
        checker->batches = BATCHES_REFUSED;
    if (options.grader != GRADER_NONE && checker_is_external(&options))
        part_names_index(&checker->names, grader_names[options.grader]);
    Status status = options.command && world->rank == 0 ? subprocess_check(options.command) : OK;
    TRY(AT(status, "--reward_command"));
    if (options.command)
        TRY(checker_pool_open(&checker->program, &checker->options, false, episodes));
    if (options.url)
        TRY(checker_pool_open(&checker->server, &checker->options, true, episodes));
    TRY(ALLOC(checker->observations, episodes));
    checker->capacity = episodes;
    return ALLOC(checker->verdicts, episodes);
}

static Status check_row(const CheckerOptions *options, Str columns) {
    const char *column = options->label_column;
    cJSON *row;
    TRY(row_parse(columns, &row));
    Status status =
        column && !json_member(row, column)
            ? FAIL(ERR_INPUT,
                   "the row has no \"%s\"; add it, or name another --reward_label_column", column)
            : grader_check_row(options, row);
    cJSON_Delete(row);
    return status;
}

Status checker_check_rows(const Checker *checker, const Examples *prompts) {
    const CheckerOptions *options = &checker->options;
    bool needs_label = options->label_column || grader_needs_label(options->grader);
    for (int i = 0; i < prompts->count && needs_label && prompts->items; i++) {
        RowPlace place = rows_place(prompts->rows, prompts->items[i].row);
        Status status = check_row(options, rows_columns(prompts->rows, prompts->items[i].row));
        TRY(AT(status, "%s:%zu", place.file, place.line));
    }
    return OK;
}

Status checker_start(Checker *checker) {
    if (checker->options.max_turns > 1)
        TRY(encoder_fork(checker->policy, &checker->encoder));
    if (asks(checker, checker->program))
        TRY(at_program(checker, checker_pool_start(checker->program)));
    return asks(checker, checker->server) ? at_server(checker, checker_pool_start(checker->server))
                                          : OK;
}

/* ---- Asking, on the first rank ---- */

static Request request_for(Checker *checker, CheckerPool *pool, int job) {
    text_clear(&checker->words);
    return (Request){&checker->options, checker->policy, checker_pool_request(pool, job),
                     &checker->words};
}

static Outcomes outcomes_of(const Checker *checker, int first, int count) {
    return (Outcomes){checker->rollout->episodes + first, checker->verdicts + first,
                      checker->observations + first, count};
}

static bool posts_each(const Checker *checker) {
    return asks(checker, checker->server) && checker->batches == BATCHES_REFUSED;
}

static int count_open(const Rollout *rollout) {
    int count = 0;
    for (int i = 0; i < rollout->count; i++)
        count += rollout->episodes[i].open;
    return count;
}

static void expect_each(CheckerPool *pool, const Rollout *rollout) {
    for (int i = 0; i < rollout->count; i++)
        if (rollout->episodes[i].open)
            checker_pool_expect(pool, i, rollout->episodes[i].earlier_turns > 0);
}

void checker_begin_round(Checker *checker, const Rollout *rollout, StopStrings stop_strings) {
    assert(rollout->count <= checker->capacity);
    checker->stop_strings = stop_strings;
    checker->rollout = rollout;
    for (int i = 0; i < rollout->count; i++) {
        checker->verdicts[i] = (Verdict){0};
        score_parts_clear(checker->verdicts[i].parts);
        text_clear(&checker->observations[i]);
    }
    if (asks(checker, checker->program))
        expect_each(checker->program, rollout);
    if (posts_each(checker))
        expect_each(checker->server, rollout);
}

static Status post(Checker *checker, int first, int count) {
    TRY(request_write_body(request_for(checker, checker->server, first),
                           checker->rollout->episodes + first, count));
    checker_pool_submit(checker->server, first);
    return OK;
}

Status checker_submit(Checker *checker, const Episode *episode) {
    int job = (int)(episode - checker->rollout->episodes);
    if (asks(checker, checker->program)) {
        TRY(request_write_line(request_for(checker, checker->program, job), episode));
        checker_pool_submit(checker->program, job);
    }
    return posts_each(checker) ? post(checker, job, 1) : OK;
}

/* Not ERR_CHECKER, since the steps that were made on its scores are not to be saved. */
static Status doubt_earlier_scores(void) {
    return FAIL(ERR_INPUT, "it wrote more lines than it was given, so scores that were trained on "
                           "may have been other answers', and the run is not saved; it must write "
                           "one line for each, and anything else to stderr");
}

static Status hear_program(Checker *checker) {
    Status status = OK;
    for (int i = 0; i < checker->rollout->count && status == OK; i++) {
        Str reply;
        if (checker->rollout->episodes[i].open &&
            (status = checker_pool_wait(checker->program, i, &reply)) == OK)
            status = reply_read_line(&checker->reader, reply, outcomes_of(checker, i, 1));
    }
    return status != OK && checker_pool_cancel(checker->program) ? doubt_earlier_scores() : status;
}

/* A server's complaint may repeat the address that it was asked at. */
static void add_complaint(Checker *checker, Str reply) {
    text_clear(&checker->words);
    text_append(&checker->words, reply);
    redact_url_in_text(checker->options.url, &checker->words);
    status_set_message("%s; it said %s", status_message(),
                       reply_quote(&checker->reader, text_str(&checker->words)));
}

static Status hear_post(Checker *checker, int first, int count, int *answered) {
    Str reply;
    Status status = checker_pool_wait(checker->server, first, &reply);
    *answered = 0;
    if (status != OK && reply.length > 0)
        add_complaint(checker, reply);
    TRY(status);
    return reply_read_body(&checker->reader, reply, outcomes_of(checker, first, count), answered);
}

/* OpenRLHF's client once sent batches, which a model scores faster, and now sends single queries.
 * There are servers for each, and the first batch tells which this is. */
static Status ask_in_one_batch(Checker *checker) {
    const Rollout *rollout = checker->rollout;
    bool alone = count_open(rollout) == 1;
    int first = 0, answered;
    while (!rollout->episodes[first].open)
        first++;
    int count = alone ? 1 : rollout->count - first;
    checker_pool_expect(checker->server, first, false);
    TRY(post(checker, first, count));
    Status status = hear_post(checker, first, count, &answered);
    if (status == OK && !alone)
        checker->batches = BATCHES_TAKEN;
    if (status != ERR_CHECKER || alone || checker->batches == BATCHES_TAKEN || answered > 1)
        return status;
    log_note("scores: the server gets one query at a time, since it failed on a batch: %s",
             status_message());
    checker->batches = BATCHES_REFUSED;
    checker_pool_reset(checker->server);
    expect_each(checker->server, rollout);
    for (int i = first; i < rollout->count; i++)
        TRY(rollout->episodes[i].open ? post(checker, i, 1) : OK);
    return OK;
}

static Status hear_server(Checker *checker) {
    if (!posts_each(checker))
        TRY(ask_in_one_batch(checker));
    for (int i = 0; i < checker->rollout->count && posts_each(checker); i++)
        if (checker->rollout->episodes[i].open)
            TRY(hear_post(checker, i, 1, &(int){0}));
    return OK;
}

static Status hear(Checker *checker) {
    if (asks(checker, checker->program))
        TRY(at_program(checker, hear_program(checker)));
    return asks(checker, checker->server) ? at_server(checker, hear_server(checker)) : OK;
}

/* ---- All ranks ---- */

/* The others wait for the first rank's outcome, however long it takes, and make it theirs. */
static Status share_outcome(World *world, Status status) {
    struct {
        Status status;
        char message[1024];
    } outcome = {status, ""};
    if (status != OK)
        snprintf(outcome.message, sizeof outcome.message, "%s", status_message());
    world_barrier_untimed(world);
    world_broadcast(world, &outcome, sizeof outcome, 0);
    return outcome.status == OK ? OK : FAIL(outcome.status, "%s", outcome.message);
}

static Status share_text(World *world, Text *text) {
    world_broadcast(world, &text->length, sizeof text->length, 0);
    if (text->length == 0)
        return OK;
    TRY(GROW(text->bytes, text->capacity, text->length + 1));
    world_broadcast(world, text->bytes, text->length + 1, 0);
    return OK;
}

static Status share_verdicts(Checker *checker, const Rollout *rollout) {
    World *world = checker->world;
    Status status = hear(checker);
    if (status == ERR_CHECKER && interrupt_wanted()) /* a scheduler signals the whole job */
        status = ERR_STOPPED;
    TRY(share_outcome(world, status));
    world_broadcast(world, &checker->names, sizeof checker->names, 0);
    world_broadcast(world, checker->verdicts, rollout->count * sizeof(Verdict), 0);
    for (int i = 0; i < rollout->count && checker->reader.has_turns; i++)
        TRY(rollout->episodes[i].open ? share_text(world, &checker->observations[i]) : OK);
    return OK;
}

/* Sets checker->words to the latest turn. */
static Status decode_turn(Checker *checker, const Episode *episode) {
    text_clear(&checker->words);
    return tokenizer_decode(checker->policy->tokenizer, episode_words(episode),
                            chat_answer_decoding(&checker->policy->chat), &checker->words);
}

/* The episode stays open if the observation leaves room for a token. */
static Status observe(Checker *checker, Episode *episode, Str turns) {
    Encoder *encoder = &checker->encoder;
    int32_t last = episode->ids[episode_length(episode) - 1];
    TRY(decode_turn(checker, episode));
    Str written = text_str(&checker->words);
    Observation observation = {episode->prompt, written, episode->at_stop_string ? -1 : last,
                               turns};
    text_clear(&checker->between);
    Status status =
        observation_render(&encoder->chat, observation, &encoder->rendering, &checker->between);
    checker->ids.count = 0;
    if (status == OK)
        status = encode_continuation(encoder, last, text_str(&checker->between), &checker->ids);
    TRY(AT(status == ERR_INPUT ? ERR_CHECKER : status, "a checker's observation"));
    if (checker->ids.count >= (size_t)episode_room(episode))
        return OK;
    conversation_add(&episode->history, (Turn){SPEAKER_ASSISTANT, .words = written});
    text_append(&episode->history, turns);
    episode_observe(episode, (Tokens){checker->ids.ids, (int)checker->ids.count});
    return text_status(&episode->history);
}

/* Sets checker->answer to the latest turn without the template's markup. A thought that the prompt
 * has opened, and the turn has not closed, keeps its tag. */
static Status read_answer(Checker *checker, const Episode *episode) {
    enum { CUE_TOKENS = 12 };
    int start = episode->prompt_length + episode->earlier_tokens, count = MIN(start, CUE_TOKENS);
    text_clear(&checker->words);
    text_clear(&checker->answer);
    TRY(tokenizer_decode(checker->policy->tokenizer, (Tokens){episode->ids + start - count, count},
                         (DecodeOptions){0}, &checker->words));
    bool thinks = str_ends_with(str_trim_end(text_str(&checker->words)), str_from(THINK));
    TRY(decode_turn(checker, episode));
    if (thinks && !str_find(text_str(&checker->words), END_THINK))
        text_add(&checker->answer, THINK);
    chat_read_answer(&checker->policy->chat, episode->prompt, text_str(&checker->words), false,
                     &checker->answer);
    return text_status(&checker->answer);
}

/* A stop string may close the answer, as a brace does, or start what would follow it. */
static Status judge(Checker *checker, const Episode *episode, const cJSON *row, bool *passes) {
    const StopStrings *stops = &checker->stop_strings;
    TRY(read_answer(checker, episode));
    Str answer = text_str(&checker->answer), bare = answer;
    for (int i = 0; i < stops->count && episode->at_stop_string; i++) {
        const char *at = str_find(bare, stops->items[i]);
        bare = at ? str_before(bare, at) : bare;
    }
    TRY(grader_judge(&checker->options, bare, row, passes));
    if (*passes || bare.length == answer.length)
        return OK;
    return grader_judge(&checker->options, answer, row, passes);
}

/* A call that got no result is no answer. Beside other sources, the grade is the first part too. */
static Status grade(Checker *checker, const Episode *episode, Verdict *verdict) {
    cJSON *row;
    bool passes = false;
    TRY(row_parse(episode->columns, &row));
    Status status = episode->unscored ? OK : judge(checker, episode, row, &passes);
    cJSON_Delete(row);
    verdict->score += passes;
    if (checker_is_external(&checker->options))
        verdict->parts[0] = score_part_add(verdict->parts[0], passes);
    return status;
}

static Status settle(Checker *checker, Episode *episode, Verdict *verdict, Str observation) {
    episode->open = false;
    if (observation.length > 0 && episode_may_go_on(episode, checker->options.max_turns))
        TRY(observe(checker, episode, observation));
    bool unseen = !episode->open && observation.length > 0;
    episode->out_of_room = unseen && episode->earlier_turns + 1 < checker->options.max_turns;
    episode->unscored = unseen && !verdict->scored;
    if (!episode->open && checker->options.grader != GRADER_NONE)
        TRY(grade(checker, episode, verdict));
    episode->score = episode->checker_score += verdict->score;
    for (int i = 0; i < checker->names.count; i++)
        episode->parts[i] = score_part_add(episode->parts[i], verdict->parts[i]);
    return OK;
}

Status checker_end_round(Checker *checker, Rollout *rollout) {
    if (checker_is_external(&checker->options))
        TRY(share_verdicts(checker, rollout));
    for (int i = 0; i < rollout->count; i++)
        if (rollout->episodes[i].open)
            TRY(settle(checker, &rollout->episodes[i], &checker->verdicts[i],
                       text_str(&checker->observations[i])));
    return OK;
}

/* ---- After the last ---- */

/* A last word that is no score does no harm. */
static Status finish_program(Checker *checker) {
    text_clear(&checker->words);
    TRY(checker_pool_drain(checker->program, &checker->words));
    for (const char *line = checker->words.bytes, *end; (end = strchr(line, '\n'));
         line = end + 1) {
        bool surplus;
        TRY(reply_has_verdict(&checker->reader, (Str){line, (size_t)(end - line)}, &surplus));
        if (surplus)
            return doubt_earlier_scores();
    }
    return OK;
}

Status checker_finish(Checker *checker) {
    if (!checker->program)
        return OK;
    Status status = asks(checker, checker->program) ? finish_program(checker) : OK;
    return share_outcome(checker->world, at_program(checker, status));
}

void checker_close(Checker *checker) {
    checker_pool_close(checker->program);
    checker_pool_close(checker->server);
    for (int i = 0; i < checker->capacity; i++)
        text_free(&checker->observations[i]);
    free(checker->observations);
    free(checker->verdicts);
    encoder_free(&checker->encoder);
    text_free(&checker->reader.scratch);
    text_free(&checker->words);
    text_free(&checker->between);
    text_free(&checker->answer);
    token_list_free(&checker->ids);
    *checker = (Checker){0};
}
