/* The input is a checker's reply, a label and an answer, with a line of --- between them. */
#include "data/chat/conversation.h"
#include "reward/grader.h"
#include "reward/replies.h"
#include "tests/fuzz/fuzz.h"

#define DIVIDER "\n---\n"

/* Whatever is accepted as a label passes as an answer. */
static void grade(Str label, Str answer) {
    cJSON *row = cJSON_CreateObject();
    Text repaired = {0};
    text_append_repaired(&repaired, answer);
    REQUIRE(json_set(row, "answer", json_create_string(label)) == OK);
    for (int grader = GRADER_NUMBER; grader <= GRADER_JSON; grader++) {
        CheckerOptions options = {.grader = grader};
        bool passes;
        if (grader_check_row(&options, row) != OK)
            continue;
        REQUIRE(grader_judge(&options, text_str(&repaired), row, &passes) == OK);
        REQUIRE(grader_judge(&options, label, row, &passes) == OK);
        REQUIRE(passes || grader == GRADER_JSON);
    }
    text_free(&repaired);
    cJSON_Delete(row);
}

static Status read_reply(Str reply) {
    PartNames names = {0};
    ReplyReader reader = {.has_turns = true, &names, .warned = true};
    Episode episodes[2] = {{.open = true}, {.open = true}};
    Verdict verdicts[2] = {0};
    Text observations[2] = {0};
    Status status =
        reply_read_body(&reader, reply, (Outcomes){episodes, verdicts, observations, 2}, &(int){0});
    if (status != OK)
        status = reply_read_line(&reader, reply, (Outcomes){episodes, verdicts, observations, 1});
    REQUIRE(status != OK || verdicts->scored || observations->length > 0);
    for (int i = 0; i < 2; i++) {
        Str rest = text_str(&observations[i]);
        for (Turn turn; conversation_next(&rest, &turn);)
            REQUIRE(turn.speaker != SPEAKER_ASSISTANT && utf8_is_valid(turn.words));
        text_free(&observations[i]);
    }
    text_free(&reader.scratch);
    return status == ERR_CHECKER ? ERR_INPUT : status;
}

Status fuzz_checker(Str input) {
    Str reply = fuzz_take_until(&input, DIVIDER);
    Text label = {0};
    text_append_repaired(&label, fuzz_take_until(&input, DIVIDER));
    grade(text_str(&label), input);
    text_free(&label);
    return read_reply(reply);
}
