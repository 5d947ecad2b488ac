#include "data/tokenizer/normalizer.h"

#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/spec.h"

enum { COMBINING_CLASSES = 256, LONGEST_DECOMPOSITION = 18 /* of U+FDFA */ };

typedef enum { UNICODE_FORM, LOWERCASE, PREPEND, REPLACE } StepKind;

struct NormalizerStep {
    StepKind kind;
    utf8proc_option_t form; /* UNICODE_FORM */
    Pattern *pattern;       /* REPLACE */
    Text content;           /* PREPEND, REPLACE */
    Text output;
};

static const struct {
    const char *name;
    utf8proc_option_t options;
} FORMS[] = {
    {"NFC", UTF8PROC_COMPOSE},
    {"NFD", UTF8PROC_DECOMPOSE},
    {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
    {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
};

static Status add_step(Normalizer *normalizer, NormalizerStep step) {
    TRY(GROW(normalizer->steps, normalizer->capacity, normalizer->count + 1));
    normalizer->steps[normalizer->count++] = step;
    return OK;
}

static NormalizerStep *last_step(Normalizer *normalizer) {
    return &normalizer->steps[normalizer->count - 1];
}

Status normalizer_add_nfc(Normalizer *normalizer) {
    text_printf(&normalizer->outline, "NFC;");
    return add_step(normalizer, (NormalizerStep){.kind = UNICODE_FORM, .form = UTF8PROC_COMPOSE});
}

Status normalizer_add_replacement(Normalizer *normalizer, Str old, Str content) {
    text_printf(&normalizer->outline, "Replace(%.*s,%.*s);", (int)old.length, old.bytes,
                (int)content.length, content.bytes);
    TRY(add_step(normalizer, (NormalizerStep){.kind = REPLACE}));
    TRY(pattern_from_literal(old, &last_step(normalizer)->pattern));
    text_append(&last_step(normalizer)->content, content);
    return text_status(&last_step(normalizer)->content);
}

static void outline_step(Text *outline, const cJSON *spec) {
    const char *content = cJSON_GetStringValue(json_member(spec, "content"));
    const char *prefix = cJSON_GetStringValue(json_member(spec, "prepend"));
    text_printf(outline, "%s", spec_type(spec));
    if (spec_is(spec, "Replace") && content)
        text_printf(outline, "(%s,%s)", spec_pattern(spec), content);
    else if (spec_is(spec, "Prepend") && prefix)
        text_printf(outline, "(%s)", prefix);
    text_printf(outline, ";");
}

Status normalizer_read(Normalizer *normalizer, const cJSON *spec) {
    if (!spec)
        return OK;
    if (spec_is(spec, "Sequence")) {
        const cJSON *step;
        TRY(spec_first_step(spec, "normalizers", &step));
        for (; step; step = step->next)
            TRY(normalizer_read(normalizer, step));
        return OK;
    }
    outline_step(&normalizer->outline, spec);
    for (size_t i = 0; i < COUNT_OF(FORMS); i++)
        if (spec_is(spec, FORMS[i].name))
            return add_step(normalizer,
                            (NormalizerStep){.kind = UNICODE_FORM, .form = FORMS[i].options});
    if (spec_is(spec, "Lowercase"))
        return add_step(normalizer, (NormalizerStep){.kind = LOWERCASE});
    if (spec_is(spec, "Prepend")) {
        TRY(add_step(normalizer, (NormalizerStep){.kind = PREPEND}));
        return spec_append_string(&last_step(normalizer)->content, spec, "prepend");
    }
    if (spec_is(spec, "Replace")) {
        TRY(add_step(normalizer, (NormalizerStep){.kind = REPLACE}));
        TRY(pattern_read(spec, &last_step(normalizer)->pattern));
        return spec_append_string(&last_step(normalizer)->content, spec, "content");
    }
    return spec_refuse(spec, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend or Replace");
}

static bool is_ascii(Str text) {
    for (size_t at = 0; at < text.length; at++)
        if (text.bytes[at] & 0x80)
            return false;
    return true;
}

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

/* A stable counting sort by combining class. `spare` has room for `count`. */
static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
    size_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 0; i < COMBINING_CLASSES; i++)
        starts[i + 1] += starts[i];
    for (size_t i = 0; i < count; i++)
        spare[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
}

/* Unicode's canonical ordering. utf8proc_decompose() has it too, but swaps neighbours, so that its
 * time grows with the square of a run of marks. */
static Status order_marks(Normalizer *normalizer, size_t count) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool ordered = true;
        end = start;
        for (int last = 0, next;
             end < count && (next = combining_class(normalizer->code_points[end])) > 0; end++) {
            ordered &= last <= next;
            last = next;
        }
        if (ordered)
            continue;
        TRY(GROW(normalizer->code_points, normalizer->code_point_capacity, count + end - start));
        sort_marks(normalizer->code_points + start, end - start, normalizer->code_points + count);
    }
    return OK;
}

static Status cannot_normalize(utf8proc_ssize_t error) {
    return FAIL(ERR_INPUT, "the text cannot be normalized: %s", utf8proc_errmsg(error));
}

/* Into normalizer->code_points, with room for one more. */
static Status decompose(Normalizer *normalizer, Str text, utf8proc_option_t options,
                        size_t *count) {
    *count = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t code;
        at += (size_t)utf8proc_iterate((const uint8_t *)text.bytes + at,
                                       (utf8proc_ssize_t)(text.length - at), &code);
        TRY(GROW(normalizer->code_points, normalizer->code_point_capacity,
                 *count + LONGEST_DECOMPOSITION + 1));
        utf8proc_ssize_t more = utf8proc_decompose_char(code, normalizer->code_points + *count,
                                                        LONGEST_DECOMPOSITION, options, &(int){0});
        if (more < 0 || more > LONGEST_DECOMPOSITION)
            return cannot_normalize(more < 0 ? more : UTF8PROC_ERROR_OVERFLOW);
        *count += (size_t)more;
    }
    return order_marks(normalizer, *count);
}

static Status to_unicode_form(Normalizer *normalizer, NormalizerStep *step, Str text) {
    if (is_ascii(text)) {
        text_append(&step->output, text);
        return OK;
    }
    utf8proc_option_t options = step->form | UTF8PROC_STABLE;
    size_t count;
    TRY(decompose(normalizer, text, options, &count));
    utf8proc_ssize_t length =
        utf8proc_reencode(normalizer->code_points, (utf8proc_ssize_t)count, options);
    if (length < 0)
        return cannot_normalize(length);
    text_append(&step->output, (Str){(const char *)normalizer->code_points, (size_t)length});
    return OK;
}

static void to_lowercase(Text *output, Str text) {
    enum { I_WITH_DOT = 0x130 }; /* the one letter whose lower case is two characters */
    for (size_t at = 0; at < text.length;) {
        int32_t code;
        uint8_t lower[4];
        at += (size_t)utf8proc_iterate((const uint8_t *)text.bytes + at,
                                       (utf8proc_ssize_t)(text.length - at), &code);
        size_t length = (size_t)utf8proc_encode_char(utf8proc_tolower(code), lower);
        text_append(output, code == I_WITH_DOT ? str_from("i\xCC\x87")
                                               : (Str){(const char *)lower, length});
    }
}

/* transformers traces each character to its source, and a replacement to the last character that it
 * replaced. A piece that no longer traces to the first character has lost its place. */
static bool loses_first_character(const NormalizerStep *step, Str text, Match match) {
    return match.start == 0 && match.end > 0 &&
           (step->content.length == 0 || match.end > str_character(text, 0).length);
}

static Status replace(NormalizerStep *step, Piece *piece) {
    Str text = piece->text;
    Match match = {0};
    do {
        size_t copied = match.end;
        TRY(pattern_next(step->pattern, text, &match));
        text_append(&step->output, str_slice(text, copied, match.start));
        if (loses_first_character(step, text, match))
            piece->place = INSIDE_TEXT;
        if (match.found)
            text_append(&step->output, text_str(&step->content));
    } while (match.found);
    return OK;
}

Status normalizer_apply(Normalizer *normalizer, Piece *piece) {
    for (size_t i = 0; i < normalizer->count && piece->text.length > 0; i++) {
        NormalizerStep *step = &normalizer->steps[i];
        text_clear(&step->output);
        switch (step->kind) {
        case UNICODE_FORM:
            TRY(to_unicode_form(normalizer, step, piece->text));
            break;
        case LOWERCASE:
            to_lowercase(&step->output, piece->text);
            break;
        case PREPEND:
            text_append(&step->output, text_str(&step->content));
            text_append(&step->output, piece->text);
            break;
        case REPLACE:
            TRY(replace(step, piece));
            break;
        }
        TRY(text_status(&step->output));
        piece->text = text_str(&step->output);
    }
    return OK;
}

void normalizer_free(Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        pattern_free(normalizer->steps[i].pattern);
        text_free(&normalizer->steps[i].content);
        text_free(&normalizer->steps[i].output);
    }
    free(normalizer->steps);
    text_free(&normalizer->outline);
    free(normalizer->code_points);
    *normalizer = (Normalizer){0};
}
