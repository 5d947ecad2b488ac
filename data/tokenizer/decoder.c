#include "data/tokenizer/decoder.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/tokenizer/byte_level.h"
#include "data/tokenizer/spec.h"
#include "data/tokenizer/splitter.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static bool is_one_space(const cJSON *spec, const char *key) {
    const char *value = cJSON_GetStringValue(json_member(spec, key));
    return value && strcmp(value, " ") == 0;
}

static Status read_space_mark(Decoder *decoder, const cJSON *spec, const char *key) {
    const char *mark = "";
    TRY(json_get_string(spec, key, &mark));
    if (!*mark || utf8_character_length(str_from(mark)) != strlen(mark))
        return FAIL(ERR_INPUT, "only one character can be replaced by a space");
    snprintf(decoder->space_mark, sizeof decoder->space_mark, "%s", mark);
    return OK;
}

/* `fused` says whether an earlier step has joined the tokens, so that Strip sees the whole text. */
static Status read_step(Decoder *decoder, const cJSON *spec, bool *fused) {
    if (spec_is(spec, "Sequence")) {
        const cJSON *step;
        TRY(spec_first_step(spec, "decoders", &step));
        for (; step; step = step->next)
            TRY(read_step(decoder, step, fused));
    } else if (spec_is(spec, "ByteLevel")) {
        decoder->byte_level = *fused = true;
    } else if (spec_is(spec, "ByteFallback")) {
        decoder->byte_fallback = true;
    } else if (spec_is(spec, "Fuse")) {
        *fused = true;
    } else if (spec_is(spec, "Replace")) {
        if (!is_one_space(spec, "content"))
            return FAIL(ERR_INPUT, "Replace is supported only where \"content\" is one space");
        TRY(read_space_mark(decoder, json_member(spec, "pattern"), "String"));
    } else if (spec_is(spec, "Metaspace")) {
        PrependScheme scheme;
        TRY(prepend_scheme_read(spec, &scheme));
        TRY(read_space_mark(decoder, spec, "replacement"));
        if (scheme != PREPEND_NEVER)
            decoder->leading_space = DROP_MARKS_OF_FIRST_TOKEN;
    } else if (spec_is(spec, "Strip")) {
        int start = 0, stop = 0;
        TRY(json_get_int(spec, "start", &start));
        TRY(json_get_int(spec, "stop", &stop));
        if (!*fused || !is_one_space(spec, "content") || start != 1 || stop != 0)
            return FAIL(ERR_INPUT, "Strip is supported only after Fuse, for one leading space");
        decoder->leading_space = DROP_ONE_LEADING_SPACE;
    } else {
        return spec_refuse(spec, "ByteLevel, Metaspace, Replace, ByteFallback, Fuse or Strip");
    }
    return OK;
}

Status decoder_read(Decoder *decoder, const cJSON *spec) {
    bool fused = false;
    *decoder = (Decoder){.spaces_between_tokens = !spec};
    if (spec)
        TRY(read_step(decoder, spec, &fused));
    if (decoder->byte_level && (decoder->byte_fallback || decoder->space_mark[0]))
        return FAIL(ERR_INPUT,
                    "ByteLevel is not supported with Metaspace, Replace or ByteFallback");
    return OK;
}

Decoder decoder_for_sentencepiece(bool drop_leading_space) {
    return (Decoder){
        .byte_fallback = true,
        .space_mark = SPACE_MARK,
        .leading_space = drop_leading_space ? DROP_ONE_LEADING_SPACE : KEEP_LEADING_SPACE,
    };
}

/* The byte that a spelling such as <0x0A> stands for, or -1. */
static int fallback_byte(Str spelling) {
    const char *bytes = spelling.bytes;
    if (spelling.length != 6 || !str_starts_with(spelling, str_from("<0x")) || bytes[5] != '>' ||
        !isxdigit((unsigned char)bytes[3]) || !isxdigit((unsigned char)bytes[4]))
        return -1;
    return (int)strtol(bytes + 3, NULL, 16);
}

/* As in transformers, one broken sequence turns every byte of its run into U+FFFD. */
static void end_fallback_run(Decoding *decoding) {
    Str run = text_str(&decoding->fallback);
    if (utf8_is_valid(run))
        text_append(&decoding->bytes, run);
    else
        for (size_t i = 0; i < run.length; i++)
            text_append(&decoding->bytes, str_from(REPLACEMENT_CHARACTER));
    text_clear(&decoding->fallback);
}

static void append_unmarked(Text *bytes, Str spelling, Str mark, Str space) {
    for (size_t at = 0; at < spelling.length;) {
        Str character = str_character(spelling, at);
        text_append(bytes, str_equal(character, mark) ? space : character);
        at += character.length;
    }
}

void decoding_add(Decoding *decoding, Str spelling) {
    const Decoder *decoder = decoding->decoder;
    bool first = !decoding->started && !decoding->continuation;
    int byte = decoder->byte_fallback ? fallback_byte(spelling) : -1;
    decoding->started = true;
    if (byte >= 0) {
        text_append(&decoding->fallback, (Str){&(char){(char)byte}, 1});
    } else if (decoder->byte_level) {
        byte_level_read(&decoding->bytes, spelling);
    } else {
        end_fallback_run(decoding);
        if (decoder->spaces_between_tokens && !first)
            text_append(&decoding->bytes, str_from(" "));
        bool drop_marks = first && decoder->leading_space == DROP_MARKS_OF_FIRST_TOKEN;
        append_unmarked(&decoding->bytes, spelling, str_from(decoder->space_mark),
                        str_from(drop_marks ? "" : " "));
    }
}

Status decoding_finish(Decoding *decoding, Text *text) {
    end_fallback_run(decoding);
    TRY(text_status(&decoding->fallback));
    TRY(text_status(&decoding->bytes));
    Str bytes = text_str(&decoding->bytes);
    if (decoding->decoder->leading_space == DROP_ONE_LEADING_SPACE && !decoding->continuation &&
        str_starts_with(bytes, str_from(" ")))
        bytes = str_slice(bytes, 1, bytes.length);
    text_append_repaired(text, bytes);
    return text_status(text);
}

Status decoding_finish_raw(const Decoding *decoding, Text *bytes) {
    TRY(text_status(&decoding->fallback));
    TRY(text_status(&decoding->bytes));
    text_append(bytes, text_str(&decoding->bytes));
    text_append(bytes, text_str(&decoding->fallback));
    return text_status(bytes);
}

void decoding_free(Decoding *decoding) {
    text_free(&decoding->fallback);
    text_free(&decoding->bytes);
}
