/* The input is a line of options, and then a data file. The line is a byte of the bits below, and
 * the name of a data set or a value for --data_columns. Every row goes through every chat format.
 */
#include <stdio.h>

#include "data/chat/answer.h"
#include "data/chat/render.h"
#include "data/rows/read.h"
#include "tests/fuzz/fuzz.h"

enum { STAGE = 3, SKIP_BAD_ROWS = 4, ACROSS_BLOCKS = 'x' /* four bits, since it is slow */ };
enum { BLOCK_BYTES = 256 << 10, ROWS_RENDERED = 4 };

static const Fields STAGES[] = {
    {.required = FIELD_PROMPT | FIELD_CHOSEN, .wanted = FIELD_PROMPT | FIELD_CHOSEN},
    {.required = FIELD_PROMPT | FIELD_CHOSEN | FIELD_REJECTED,
     .wanted = FIELD_PROMPT | FIELD_CHOSEN | FIELD_REJECTED},
    {.required = FIELD_PROMPT, .wanted = FIELD_PROMPT},
    {.required = FIELD_PROMPT, .wanted = FIELD_PROMPT | FIELD_CHOSEN | FIELD_REJECTED},
};

/* Swells the first space, so that the reader's first block ends halfway through the rest. */
static const char *write_across_blocks(Str contents) {
    Text swollen = {0};
    text_append(&swollen, fuzz_take_until(&contents, " "));
    text_printf(&swollen, "%*s", (int)(BLOCK_BYTES - swollen.length - contents.length / 2), "");
    text_append(&swollen, contents);
    const char *path = fuzz_file("data", text_str(&swollen));
    text_free(&swollen);
    return path;
}

/* No template, and then each built-in one. They are opened once, and stay. */
static const Chat *chat_at(size_t index) {
    enum { MOST_CHATS = 16 };
    static const char *const ends[] = {"<|im_end|>", "<|eot_id|>"};
    static Tokenizer *tokenizer;
    static Chat chats[MOST_CHATS];
    REQUIRE(index < MOST_CHATS);
    if (!tokenizer) {
        REQUIRE(tokenizer_load(SOURCE_DIR "/scripts/examples/tiny-model", &tokenizer) == OK);
        for (size_t i = 0; i < COUNT_OF(ends); i++)
            REQUIRE(tokenizer_add_special(tokenizer, str_from(ends[i]), &(int32_t){0}) == OK);
    }
    if (!chats[index].name)
        REQUIRE(chat_open(&chats[index], tokenizer, tokenizer_eos(tokenizer),
                          index ? builtin_templates[index - 1].name : "none", "--chat_template",
                          &(ChatOptions){0}) == OK);
    return &chats[index];
}

static void require_spans(const Rendering *rendering) {
    for (size_t i = 0; i < rendering->passage_count; i++) {
        Str text = rendering_passage(rendering, i);
        const ByteRange *spans = &rendering->spans[rendering->passages[i].first_span];
        REQUIRE(utf8_is_valid(text) && rendering->passages[i].span_count > 0);
        for (size_t n = 0; n < rendering->passages[i].span_count; n++)
            REQUIRE(spans[n].start <= spans[n].end && spans[n].end <= text.length &&
                    utf8_is_valid(str_slice(text, spans[n].start, spans[n].end)));
    }
}

static void render(Row row, const Chat *chat, Learn learn) {
    Rendering rendering = {0};
    Text answer = {0};
    if (chat_render(chat, row.prompt, row.chosen, learn, &rendering) == OK) {
        REQUIRE(utf8_is_valid(text_str(&rendering.text)));
        REQUIRE(rendering.passage_count > 0 || !row.chosen.bytes);
        require_spans(&rendering);
    }
    if (row.chosen.bytes && !is_conversation(row.chosen))
        chat_read_answer(chat, row.prompt, row.chosen, false, &answer);
    REQUIRE(utf8_is_valid(text_str(&answer)));
    text_free(&answer);
    rendering_free(&rendering);
}

static void require_json(Str text) {
    cJSON *value;
    REQUIRE(json_parse(text, "written", 1, &value) != ERR_INPUT);
    cJSON_Delete(value);
}

static void inspect(Row row, Fields fields) {
    Str texts[] = {row.prompt, row.chosen, row.rejected};
    Text written = {0};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        text_clear(&written);
        (i == 0 ? prompt_write_text : answer_write_text)(&written, texts[i]);
        REQUIRE(utf8_is_valid(text_str(&written)));
        text_clear(&written);
        conversation_write_messages(&written, texts[i]);
        if (!written.failed)
            require_json(text_str(&written));
    }
    if (conversation_variables(row.prompt).bytes)
        require_json(conversation_variables(row.prompt));
    REQUIRE(row.chosen.bytes || !(fields.required & FIELD_CHOSEN));
    REQUIRE(row.rejected.bytes || !(fields.required & FIELD_REJECTED));
    text_free(&written);
}

static Status read_file(const char *path, const ReadOptions *options, bool renders) {
    RowStore store = {0};
    Rows rows = {.store = &store};
    FileList files = {0};
    Text buffer = {0};
    Status status;
    TRY_GOTO(file_list_add(&files, path));
    TRY_GOTO(rows_read(&rows, &files, "data", options));
    rows_close_gaps(&rows);
    for (size_t i = 0; i < rows.count; i++) {
        Row row;
        REQUIRE(rows_get(&rows, i, &buffer, &row) == OK);
        inspect(row, options->fields);
        for (size_t chat = 0; renders && i < ROWS_RENDERED && chat <= builtin_template_count;
             chat++)
            render(row, chat_at(chat), LEARN_ALL - i % (LEARN_ALL + 1));
    }
done:
    text_free(&buffer);
    file_list_free(&files);
    rows_free(&rows);
    row_store_free(&store);
    return status;
}

Status fuzz_rows(Str input) {
    Str line = fuzz_take_until(&input, "\n");
    char text[128] = {0};
    snprintf(text, sizeof text, "%.*s", (int)line.length, line.bytes);
    int bits = (unsigned char)text[0];
    ReadOptions options = {.fields = STAGES[bits & STAGE],
                           .set = named_set_find(text + 1),
                           .skip_bad_rows = bits & SKIP_BAD_ROWS};
    if (!options.set && text[1])
        TRY(column_map_parse(text + 1, &options.columns));
    bool swells = (bits & ACROSS_BLOCKS) == ACROSS_BLOCKS && input.length < BLOCK_BYTES;
    return read_file(swells ? write_across_blocks(input) : fuzz_file("data", input), &options,
                     !swells);
}
