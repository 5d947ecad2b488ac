/* Every supported pre-tokenizer is a chain of three kinds of step. A piece flows through the chain
 * depth first, so each step holds one piece at a time and no list of words is ever made. */
#include "data/tokenizer/splitter.h"

#include <stdlib.h>

#include "base/memory.h"
#include "data/tokenizer/byte_level.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/spec.h"

#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* Bounds the recursion. Real tokenizers have fewer than ten steps. */
enum { MAX_STEPS = 64 };

typedef enum { CUT, MARK_SPACES, SPELL_BYTES } StepKind;

/* What becomes of a pattern's matches. */
typedef enum { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT } Behavior;
static const char *const BEHAVIORS[] = {"Isolated",           "Removed",        "Contiguous",
                                        "MergedWithPrevious", "MergedWithNext", NULL};
static const char *const SCHEMES[] = {"always", "first", "never", NULL};

struct SplitterStep {
    StepKind kind;
    Pattern *pattern; /* CUT, as are the next two */
    Behavior behavior;
    bool invert;
    Text mark; /* MARK_SPACES, as is the next */
    PrependScheme scheme;
    Text output;
};

static Status add_step(Splitter *splitter, SplitterStep step) {
    if (splitter->count == MAX_STEPS)
        return FAIL(ERR_INPUT, "more than %d steps are not supported", MAX_STEPS);
    TRY(GROW(splitter->steps, splitter->capacity, splitter->count + 1));
    splitter->steps[splitter->count++] = step;
    return OK;
}

static SplitterStep *last_step(Splitter *splitter) {
    return &splitter->steps[splitter->count - 1];
}

static void outline_cut(Splitter *splitter, const char *pattern) {
    const SplitterStep *step = last_step(splitter);
    text_printf(&splitter->outline, "%s%s(%s);", BEHAVIORS[step->behavior],
                step->invert ? ",inverted" : "", pattern);
}

static Status add_regex(Splitter *splitter, const char *regex, Behavior behavior) {
    TRY(add_step(splitter, (SplitterStep){.kind = CUT, .behavior = behavior}));
    outline_cut(splitter, regex);
    return pattern_from_regex(str_from(regex), &last_step(splitter)->pattern);
}

Status splitter_add_regex(Splitter *splitter, const char *regex) {
    return add_regex(splitter, regex, ISOLATED);
}

Status splitter_add_metaspace(Splitter *splitter, Str mark, PrependScheme scheme) {
    TRY(add_step(splitter, (SplitterStep){.kind = MARK_SPACES, .scheme = scheme}));
    text_printf(&splitter->outline, "%s(%.*s);", SCHEMES[scheme], (int)mark.length, mark.bytes);
    text_append(&last_step(splitter)->mark, mark);
    return text_status(&last_step(splitter)->mark);
}

Status splitter_add_byte_level(Splitter *splitter, bool add_prefix_space, bool use_regex) {
    if (add_prefix_space)
        TRY(splitter_add_metaspace(splitter, str_from(" "), PREPEND_ALWAYS));
    if (use_regex)
        TRY(splitter_add_regex(splitter, GPT2_WORDS));
    text_printf(&splitter->outline, "bytes;");
    return add_step(splitter, (SplitterStep){.kind = SPELL_BYTES});
}

/* `names` ends with NULL. An absent member means the first. */
static Status read_choice(const cJSON *spec, const char *key, const char *const *names,
                          int *choice) {
    const char *name = names[0];
    TRY(json_get_string(spec, key, &name));
    for (*choice = 0; names[*choice]; ++*choice)
        if (strcmp(name, names[*choice]) == 0)
            return OK;
    return FAIL(ERR_INPUT, "\"%s\" cannot be \"%s\"; the usual value is \"%s\"", key, name,
                names[0]);
}

Status prepend_scheme_read(const cJSON *spec, PrependScheme *scheme) {
    int choice;
    bool add_prefix_space = true; /* how older files say it */
    TRY(read_choice(spec, "prepend_scheme", SCHEMES, &choice));
    TRY(json_get_bool(spec, "add_prefix_space", &add_prefix_space));
    *scheme = add_prefix_space ? (PrependScheme)choice : PREPEND_NEVER;
    return OK;
}

static Status read_metaspace(Splitter *splitter, const cJSON *spec) {
    const char *mark = SPACE_MARK;
    bool split = true;
    PrependScheme scheme;
    TRY(json_get_string(spec, "replacement", &mark));
    TRY(json_get_bool(spec, "split", &split));
    TRY(prepend_scheme_read(spec, &scheme));
    if (!*mark || utf8_character_length(str_from(mark)) != strlen(mark))
        return FAIL(ERR_INPUT, "\"replacement\" must be one character");
    TRY(splitter_add_metaspace(splitter, str_from(mark), scheme));
    if (!split)
        return OK;
    TRY(add_step(splitter, (SplitterStep){.kind = CUT, .behavior = MERGED_WITH_NEXT}));
    outline_cut(splitter, mark);
    return pattern_from_literal(str_from(mark), &last_step(splitter)->pattern);
}

static Status read_split(Splitter *splitter, const cJSON *spec) {
    int behavior;
    TRY(read_choice(spec, "behavior", BEHAVIORS, &behavior));
    TRY(add_step(splitter, (SplitterStep){.kind = CUT, .behavior = (Behavior)behavior}));
    TRY(json_get_bool(spec, "invert", &last_step(splitter)->invert));
    outline_cut(splitter, spec_pattern(spec));
    return pattern_read(spec, &last_step(splitter)->pattern);
}

Status splitter_read(Splitter *splitter, const cJSON *spec) {
    if (!spec)
        return OK;
    if (spec_is(spec, "Sequence")) {
        const cJSON *step;
        TRY(spec_first_step(spec, "pretokenizers", &step));
        for (; step; step = step->next)
            TRY(splitter_read(splitter, step));
        return OK;
    }
    if (spec_is(spec, "ByteLevel")) {
        bool add_prefix_space = true, use_regex = true;
        TRY(json_get_bool(spec, "add_prefix_space", &add_prefix_space));
        TRY(json_get_bool(spec, "use_regex", &use_regex));
        return splitter_add_byte_level(splitter, add_prefix_space, use_regex);
    }
    if (spec_is(spec, "Digits")) {
        bool individual = false;
        TRY(json_get_bool(spec, "individual_digits", &individual));
        return add_regex(splitter, "\\p{N}", individual ? ISOLATED : CONTIGUOUS);
    }
    if (spec_is(spec, "Metaspace"))
        return read_metaspace(splitter, spec);
    if (spec_is(spec, "Split"))
        return read_split(splitter, spec);
    return spec_refuse(spec, "ByteLevel, Split, Digits or Metaspace");
}

/* What is left of the chain. */
typedef struct {
    SplitterStep *steps;
    size_t count;
    PieceSink words;
} Chain;

/* The piece comes in parts, which fit in registers: this is called twice or more for each word. */
static Status run_chain(const Chain *chain, Str text, Place place);

/* A piece is a run of spans, each a match or the gap between two. Spans gather into a word. */
typedef struct {
    const SplitterStep *step;
    Piece piece;
    const Chain *rest;
    size_t start, end; /* of the word so far */
    bool after_match;
} WordBuilder;

static inline Status finish_word(WordBuilder *builder) {
    size_t start = builder->start;
    builder->start = builder->end;
    if (builder->step->behavior == REMOVED && builder->after_match)
        return OK;
    Piece word = piece_slice(builder->piece, start, builder->end);
    return run_chain(builder->rest, word.text, word.place);
}

static bool continues_word(Behavior behavior, bool after_match, bool is_match) {
    return (behavior == CONTIGUOUS && after_match == is_match) ||
           (behavior == MERGED_WITH_PREVIOUS && !after_match && is_match) ||
           (behavior == MERGED_WITH_NEXT && after_match && !is_match);
}

static inline Status take_span(WordBuilder *builder, size_t end, bool is_match) {
    if (!continues_word(builder->step->behavior, builder->after_match, is_match))
        TRY(finish_word(builder));
    builder->end = end;
    builder->after_match = is_match;
    return OK;
}

static Status cut(const SplitterStep *step, Piece piece, const Chain *rest) {
    WordBuilder builder = {.step = step, .piece = piece, .rest = rest};
    Match match = {0};
    do {
        TRY(pattern_next(step->pattern, piece.text, &match));
        if (match.start > builder.end)
            TRY(take_span(&builder, match.start, step->invert));
        if (match.found)
            TRY(take_span(&builder, match.end, !step->invert));
    } while (match.found);
    return finish_word(&builder);
}

static void mark_spaces(SplitterStep *step, Piece piece) {
    Str mark = text_str(&step->mark), text = piece.text;
    bool wants_space = step->scheme == PREPEND_ALWAYS ||
                       (step->scheme == PREPEND_FIRST && piece.place == AT_TEXT_START);
    if (wants_space && text.bytes[0] != ' ' && !str_starts_with(text, mark))
        text_append(&step->output, mark);
    for (const char *space; (space = memchr(text.bytes, ' ', text.length));) {
        size_t at = (size_t)(space - text.bytes);
        text_append(&step->output, str_slice(text, 0, at));
        text_append(&step->output, mark);
        text = str_slice(text, at + 1, text.length);
    }
    text_append(&step->output, text);
}

static Status run_chain(const Chain *chain, Str text, Place place) {
    for (size_t i = 0; i < chain->count && text.length > 0; i++) {
        SplitterStep *step = &chain->steps[i];
        if (step->kind == CUT)
            return cut(step, (Piece){text, place},
                       &(Chain){step + 1, chain->count - i - 1, chain->words});
        text_clear(&step->output);
        if (step->kind == MARK_SPACES)
            mark_spaces(step, (Piece){text, place});
        else
            byte_level_spell(&step->output, text);
        TRY(text_status(&step->output));
        text = text_str(&step->output);
    }
    return text.length > 0 ? chain->words.take(chain->words.context, (Piece){text, place}) : OK;
}

Status splitter_split(Splitter *splitter, Piece piece, PieceSink words) {
    return run_chain(&(Chain){splitter->steps, splitter->count, words}, piece.text, piece.place);
}

void splitter_free(Splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++) {
        pattern_free(splitter->steps[i].pattern);
        text_free(&splitter->steps[i].mark);
        text_free(&splitter->steps[i].output);
    }
    free(splitter->steps);
    text_free(&splitter->outline);
    *splitter = (Splitter){0};
}
