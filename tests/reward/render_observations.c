/* For tests/oracle/check_turns.py. Reads a JSON line for each case, with a "folder", a "template",
 * the row's "variables", what the model has "written", its "stop" token or -1, its "last" token and
 * the "observation". Prints the ids that then precede the next turn, or an error as a string. */
#include <stdio.h>

#include "data/chat/observation.h"
#include "data/examples/encoder.h"

typedef struct {
    Encoder encoder;
    Text variables, prompt, turns, text;
    TokenList ids;
} Job;

static const char *string_in(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(json_member(object, key));
}

static Status render(Job *job, const cJSON *given) {
    Encoder *encoder = &job->encoder;
    int stop = -1, last = 0;
    TRY(json_get_int(given, "stop", &stop));
    TRY(json_get_int(given, "last", &last));
    TRY(tokenizer_load(string_in(given, "folder"), &encoder->tokenizer));
    encoder->vocabulary = tokenizer_size(encoder->tokenizer);
    TRY(chat_open(&encoder->chat, encoder->tokenizer, tokenizer_eos(encoder->tokenizer),
                  string_in(given, "template"), "--chat_template", &(ChatOptions){0}));
    json_write_value(&job->variables, json_member(given, "variables"));
    conversation_add_variables(&job->prompt, text_str(&job->variables));
    conversation_add(&job->prompt, (Turn){SPEAKER_USER, .words = str_from("Well?")});
    TRY(observation_read(json_member(given, "observation"), text_str(&job->prompt), &job->turns));
    Observation observation = {text_str(&job->prompt), str_from(string_in(given, "written")), stop,
                               text_str(&job->turns)};
    TRY(observation_render(&encoder->chat, observation, &encoder->rendering, &job->text));
    return encode_continuation(encoder, last, text_str(&job->text), &job->ids);
}

static void print_case(const cJSON *given) {
    Job job = {0};
    Text line = {0};
    if (render(&job, given) == OK) {
        text_add(&line, "[");
        for (size_t i = 0; i < job.ids.count; i++)
            text_printf(&line, "%s%d", i ? ", " : "", job.ids.ids[i]);
        text_add(&line, "]");
    } else {
        json_write_string(&line, str_from(status_message()));
    }
    puts(text_str(&line).bytes);
    encoder_free(&job.encoder);
    token_list_free(&job.ids);
    Text *texts[] = {&line, &job.variables, &job.prompt, &job.turns, &job.text, NULL};
    for (Text **text = texts; *text; text++)
        text_free(*text);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    cJSON *given;
    while (getline(&line, &capacity, stdin) > 0 &&
           json_parse(str_from(line), "stdin", 1, &given) == OK) {
        print_case(given);
        cJSON_Delete(given);
    }
    free(line);
    return !feof(stdin);
}
