/* `quartet tokenize`: the ids of each text on stdin. */
#include <errno.h>
#include <stdio.h>

#include "base/json.h"
#include "orchestrator/commands.h"

static Status tokenize_line(Tokenizer *tokenizer, Str source, size_t number) {
    cJSON *row;
    Text text = {0};
    TokenList ids = {0};
    Status status;
    TRY(json_parse(source, "stdin", number, &row));
    const cJSON *member = cJSON_IsObject(row) ? json_member(row, "text") : NULL;
    if (!cJSON_IsString(member))
        TRY_GOTO(FAIL(ERR_INPUT,
                      "stdin:%zu: \"text\" is missing or not a string; each line must "
                      "look like {\"text\": \"...\"}",
                      number));
    json_append_value(&text, member);
    TRY_GOTO(text_status(&text));
    TRY_GOTO(tokenizer_encode(tokenizer, text_str(&text), ADD_ALL, &ids));
    text_clear(&text);
    json_write_ids(&text, (Tokens){ids.ids, (int)ids.count});
    TRY_GOTO(print_line(&text));
done:
    token_list_free(&ids);
    text_free(&text);
    cJSON_Delete(row);
    return status;
}

Status tokenize_run(const Settings *settings) {
    Tokenizer *tokenizer;
    TRY(model_folder_load_tokenizer(settings->model.name_or_path, &tokenizer));
    char *line = NULL;
    size_t capacity = 0, number = 1;
    Status status = OK;
    for (ssize_t length; status == OK && (length = getline(&line, &capacity, stdin)) > 0; number++)
        if (strspn(line, " \t\r\n") < (size_t)length)
            status =
                tokenize_line(tokenizer, (Str){line, length - (line[length - 1] == '\n')}, number);
    if (status == OK && ferror(stdin))
        status = FAIL(ERR_SYSTEM, "cannot read stdin: %s", strerror(errno));
    free(line);
    tokenizer_free(tokenizer);
    return status;
}
