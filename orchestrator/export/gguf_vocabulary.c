#include "orchestrator/export/gguf_vocabulary.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/log.h"
#include "data/tokenizer/outline.h"
#include "engine/model/family.h"

#define KEY "tokenizer.ggml."
#define WAY_OUT "; export the model as a folder instead"

#define ENDINGS "'s|'t|'re|'ve|'m|'ll|'d"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define SIGNS_AND_SLASHES "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED(ending) LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending

#define GPT2 ENDINGS "| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LLAMA3 "(?i:" ENDINGS ")|" LEAD "\\p{L}+|\\p{N}{1,3}" SIGNS
#define QWEN2 "(?i:" ENDINGS ")|" LEAD "\\p{L}+|\\p{N}" SIGNS
#define QWEN3_5                                                                                    \
    "(?i:" ENDINGS ")|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES
#define O200K CASED("(?i:" ENDINGS ")?") "|\\p{N}{1,3}" SIGNS_AND_SLASHES
#define TEKKEN CASED("") "|\\p{N}" SIGNS_AND_SLASHES
#define BLOOM " ?[^(\\s|.,!?…。，、।۔،)]+"

#define WORDS(pattern) "Isolated(" pattern ");bytes;"
#define ONLY_WORDS(pattern) "Removed,inverted(" pattern ");bytes;" /* the same, without gaps */
#define MARKS "Replace( ," SPACE_MARK ");"

/* One of llama.cpp's, under the steps that tokenizer_outline() gives for it. */
typedef struct {
    const char *normalizer, *splitter;
    const char *model, *pre_tokenizer;
    bool takes_whole_words; /* see BpeOptions.ignore_merges */
    const char *prefix;     /* where a space is put in front: "always", "first", or NULL */
} Scheme;

static const Scheme schemes[] = {
    {"", WORDS(GPT2), "gpt2", .pre_tokenizer = "gpt-2"},
    {"", "Isolated(\\p{N});" WORDS(GPT2), "gpt2", .pre_tokenizer = "smollm"},
    {"", WORDS(LLAMA3), "gpt2", .pre_tokenizer = "dbrx"},
    {"", ONLY_WORDS(LLAMA3), "gpt2", .pre_tokenizer = "dbrx"},
    {"", WORDS(LLAMA3), "gpt2", "llama-bpe", .takes_whole_words = true},
    {"", WORDS(QWEN2), "gpt2", .pre_tokenizer = "qwen2"},
    {"", WORDS(QWEN3_5), "gpt2", .pre_tokenizer = "qwen35"},
    {"", WORDS(O200K), "gpt2", .pre_tokenizer = "gpt-4o"},
    {"", ONLY_WORDS(O200K), "gpt2", .pre_tokenizer = "gpt-4o"},
    {"", WORDS(O200K), "gpt2", "inkling2", .takes_whole_words = true},
    {"", WORDS(TEKKEN), "gpt2", "tekken", .takes_whole_words = true},
    {"", WORDS(BLOOM), "gpt2", .pre_tokenizer = "bloom"},
    /* Those that began as SentencePiece models. "llama" merges by scores, and not by a list. */
    {MARKS, "", .model = "llama"},
    {MARKS, "MergedWithPrevious( );", .model = "llama"},
    {"", "never(" SPACE_MARK ");", .model = "llama"},
    {"Prepend(" SPACE_MARK ");" MARKS, "", "llama", .prefix = "always"},
    {"", "always(" SPACE_MARK ");", "llama", .prefix = "always"},
    {"", "first(" SPACE_MARK ");", "gpt2", "sarvam-moe", .prefix = "first"},
};

/* The numbers are the format's. */
enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

typedef struct {
    GgufHeader *header;
    const ModelFolder *model;
    const Tokenizer *tokenizer;
    TokenizerOutline outline;
    Scheme scheme;
    int size; /* of the model's table */
} GgufVocabulary;

static bool merges_by_scores(const GgufVocabulary *vocabulary) {
    return strcmp(vocabulary->scheme.model, "llama") == 0;
}

static bool spells_bytes(const Scheme *scheme) {
    return str_ends_with(str_from(scheme->splitter), str_from("bytes;"));
}

static Status find_scheme(GgufVocabulary *vocabulary) {
    TokenizerOutline outline = vocabulary->outline;
    const char *normalizer = outline.normalizer;
    BpeOptions options = bpe_options(outline.bpe);
    bool composes = str_starts_with(str_from(normalizer), str_from("NFC;")), matters = false;
    normalizer += composes ? strlen("NFC;") : 0;
    for (const Scheme *scheme = schemes; scheme < schemes + COUNT_OF(schemes); scheme++) {
        if (strcmp(scheme->normalizer, normalizer) != 0 ||
            strcmp(scheme->splitter, outline.splitter) != 0 ||
            spells_bytes(scheme) == options.byte_fallback)
            continue;
        if (scheme->takes_whole_words != options.ignore_merges) {
            TRY(bpe_has_unmerged_tokens(outline.bpe, &matters));
            if (matters)
                continue;
        }
        if (composes)
            log_note("llama.cpp does not compose accents, as this tokenizer does; give it text in "
                     "Unicode's usual form, NFC");
        vocabulary->scheme = *scheme;
        return OK;
    }
    return FAIL(ERR_INPUT,
                "llama.cpp has no tokenizer with the normalizer \"%s\", the pre-tokenizer \"%s\", "
                "\"byte_fallback\": %s and \"ignore_merges\": %s" WAY_OUT,
                outline.normalizer, outline.splitter, options.byte_fallback ? "true" : "false",
                options.ignore_merges ? "true" : "false");
}

static Status choose_scheme(GgufVocabulary *vocabulary) {
    TokenizerOutline outline = vocabulary->outline;
    const char *obstacle = !outline.bpe ? "a tokenizer.model that only SentencePiece reads"
                           : outline.has_odd_prefix  ? "other tokens than a BOS before each text"
                           : outline.special_is_text ? "\"split_special_tokens\""
                                                     : NULL;
    if (obstacle)
        return FAIL(ERR_INPUT, "llama.cpp has no tokenizer with %s" WAY_OUT, obstacle);
    TRY(find_scheme(vocabulary));
    /* Gemma 4's merges do not follow from scores. */
    if (merges_by_scores(vocabulary) && !vocabulary->scheme.prefix &&
        fnmatch("gemma4*", vocabulary->model->config.family->model_type, 0) == 0 &&
        tokenizer_adds_bos(vocabulary->tokenizer))
        vocabulary->scheme.model = "gemma4";
    return OK;
}

static bool is_spelled(const GgufVocabulary *vocabulary, int32_t id, const char *pattern) {
    Str spelling = tokenizer_spelling(vocabulary->tokenizer, id);
    char text[16];
    snprintf(text, sizeof text, "%.*s", (int)spelling.length, spelling.bytes);
    return fnmatch(pattern, text, 0) == 0;
}

/* If "phi3" is in a file's name, llama.cpp drops the white space after all added tokens but these.
 */
static bool keeps_space_in_phi3(const GgufVocabulary *vocabulary, int32_t id) {
    return is_spelled(vocabulary, id, "<unk>") || is_spelled(vocabulary, id, "<s>") ||
           is_spelled(vocabulary, id, "<|endoftext|>");
}

static bool strips_as_phi3(const GgufVocabulary *vocabulary) {
    TokenizerOutline outline = vocabulary->outline;
    int keepers = 0;
    for (const AddedToken *t = outline.added; t < outline.added + outline.added_count; t++) {
        if (t->rstrip == keeps_space_in_phi3(vocabulary, t->id))
            return false;
        keepers += !t->rstrip;
    }
    return keepers == 3 && tokenizer_added_id(vocabulary->tokenizer, str_from("</s>")) >= 0;
}

static bool is_space_in_template(const char *at) {
    return *at == ' ' || *at == '\n' || (at[0] == '\\' && at[1] == 'n');
}

static bool has_space_after(const char *template, Str spelling) {
    const char *end = template + strlen(template);
    for (const char *at = template; (at = memmem(at, end - at, spelling.bytes, spelling.length));
         at++)
        if (is_space_in_template(at + spelling.length))
            return true;
    return false;
}

/* It matters to every conversation if the template puts white space there. */
static Status check_added_tokens(const GgufVocabulary *vocabulary, const char *template,
                                 bool as_phi3) {
    TokenizerOutline outline = vocabulary->outline;
    Str first = {0};
    for (const AddedToken *t = outline.added; t < outline.added + outline.added_count; t++) {
        Str spelling = tokenizer_spelling(vocabulary->tokenizer, t->id);
        bool rstrip = t->rstrip && !as_phi3;
        if (rstrip && has_space_after(template, spelling))
            return FAIL(ERR_INPUT,
                        "llama.cpp would keep the white space that the chat template puts after "
                        "%.*s, and that token's \"rstrip\" drops" WAY_OUT,
                        (int)spelling.length, spelling.bytes);
        first = !first.length && (rstrip || t->lstrip || t->single_word) ? spelling : first;
    }
    if (first.length)
        log_warning("llama.cpp has no \"lstrip\", \"rstrip\" or \"single_word\", so it may split a "
                    "text otherwise right beside a token such as %.*s",
                    (int)first.length, first.bytes);
    return OK;
}

static Status add_name(GgufHeader *header, const char *name, bool as_phi3) {
    Path own;
    TRY(path_format(&own, "%s%s", name, as_phi3 ? " (phi3)" : ""));
    static const char *const cues[] = {"phi3", "phi-3", "modern-bert"};
    for (size_t i = 0; i < COUNT_OF(cues) && !as_phi3; i++)
        for (char *at; (at = strcasestr(own.text, cues[i]));)
            at[strlen(cues[i]) - 1] = '_';
    gguf_add_string(header, "general.name", str_from(own.text));
    return OK;
}

static int token_type(const GgufVocabulary *vocabulary, int32_t id) {
    const Tokenizer *tokenizer = vocabulary->tokenizer;
    bool has_fallback = !spells_bytes(&vocabulary->scheme);
    if (tokenizer_spelling(tokenizer, id).length == 0)
        return UNUSED;
    if (has_fallback && id == vocabulary->outline.unknown)
        return UNKNOWN;
    if (tokenizer_is_added(tokenizer, id) && tokenizer_is_special(tokenizer, id))
        return CONTROL;
    /* Gemma's runs of spaces are added tokens. llama.cpp spells spaces only in normal ones. */
    if (tokenizer_is_added(tokenizer, id) &&
        !(has_fallback && is_spelled(vocabulary, id, SPACE_MARK SPACE_MARK "*")))
        return USER_DEFINED;
    return has_fallback && is_spelled(vocabulary, id, "<0x[0-9A-F][0-9A-F]>") ? BYTE : NORMAL;
}

/* Each row of the table needs a spelling of its own. */
static Status add_tokens(const GgufVocabulary *vocabulary) {
    GgufHeader *header = vocabulary->header;
    gguf_add_list(header, KEY "tokens", GGUF_STRING, vocabulary->size);
    for (int32_t id = 0; id < vocabulary->size; id++) {
        Str spelling = tokenizer_spelling(vocabulary->tokenizer, id);
        char unused[32];
        snprintf(unused, sizeof unused, "[unused row %d]", id);
        if (spelling.length && memchr(spelling.bytes, '\0', spelling.length))
            return FAIL(ERR_INPUT, "llama.cpp cannot read the NUL in token %d" WAY_OUT, id);
        gguf_append_string(header, spelling.length ? spelling : str_from(unused));
    }
    gguf_add_list(header, KEY "token_type", GGUF_INT32, vocabulary->size);
    for (int32_t id = 0; id < vocabulary->size; id++)
        gguf_append_number(header, GGUF_INT32, token_type(vocabulary, id));
    return OK;
}

/* A token scores by the first merge that makes it. */
static Status add_scores(const GgufVocabulary *vocabulary, const BpeMerge *merges, size_t count) {
    float *scores;
    TRY(ALLOC(scores, vocabulary->size));
    for (size_t rank = count; rank-- > 0;)
        if (merges[rank].merged < vocabulary->size)
            scores[merges[rank].merged] = -1.0f - rank;
    gguf_add_list(vocabulary->header, KEY "scores", GGUF_FLOAT32, vocabulary->size);
    for (int32_t id = 0; id < vocabulary->size; id++)
        gguf_append_number(vocabulary->header, GGUF_FLOAT32, scores[id] ? scores[id] : -1e9);
    free(scores);
    return OK;
}

static Status add_merge_list(const GgufVocabulary *vocabulary, const BpeMerge *merges,
                             size_t count) {
    Text pair = {0};
    gguf_add_list(vocabulary->header, KEY "merges", GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) {
        text_clear(&pair);
        text_append(&pair, tokenizer_spelling(vocabulary->tokenizer, merges[i].left));
        text_append(&pair, str_from(" "));
        text_append(&pair, tokenizer_spelling(vocabulary->tokenizer, merges[i].right));
        gguf_append_string(vocabulary->header, text_str(&pair));
    }
    Status status = text_status(&pair);
    text_free(&pair);
    return status;
}

static Status add_merges(const GgufVocabulary *vocabulary) {
    BpeMerge *merges;
    size_t count;
    TRY(bpe_list_merges(vocabulary->outline.bpe, &merges, &count));
    Status status = merges_by_scores(vocabulary) ? add_scores(vocabulary, merges, count)
                                                 : add_merge_list(vocabulary, merges, count);
    free(merges);
    return status;
}

static void add_scheme(const GgufVocabulary *vocabulary) {
    GgufHeader *header = vocabulary->header;
    Scheme scheme = vocabulary->scheme;
    gguf_add_string(header, KEY "model", str_from(scheme.model));
    gguf_add_string(header, KEY "pre",
                    str_from(scheme.pre_tokenizer ? scheme.pre_tokenizer : "default"));
    gguf_add_bool(header, KEY "add_space_prefix", scheme.prefix && merges_by_scores(vocabulary));
    if (scheme.prefix && !merges_by_scores(vocabulary))
        gguf_add_string(header, KEY "metaspace.prepend_scheme", str_from(scheme.prefix));
    if (str_starts_with(str_from(scheme.splitter), str_from("always")))
        log_note("before a text that starts with a space llama.cpp puts one more, and this "
                 "tokenizer none");
    gguf_add_bool(header, KEY "clean_spaces", false);
    gguf_add_bool(header, KEY "add_bos_token", tokenizer_adds_bos(vocabulary->tokenizer));
    gguf_add_bool(header, KEY "add_eos_token", false);
}

static void add_id(const GgufVocabulary *vocabulary, const char *key, int32_t id) {
    if (id >= 0 && id < vocabulary->size)
        gguf_add_integer(vocabulary->header, key, id);
}

/* llama.cpp stops at each of three, and at the tokens that it knows by their spelling. */
static void add_roles(const GgufVocabulary *vocabulary) {
    static const char *const ends[] = {KEY "eos_token_id", KEY "eot_token_id", KEY "eom_token_id"};
    StopTokens stops = model_folder_stop_tokens(vocabulary->model, false);
    int32_t bos = tokenizer_bos(vocabulary->tokenizer);
    for (int i = 0; i < MIN(stops.count, (int)COUNT_OF(ends)); i++)
        add_id(vocabulary, ends[i], stops.ids[i]);
    add_id(vocabulary, KEY "bos_token_id", bos >= 0 ? bos : vocabulary->model->eos);
    add_id(vocabulary, KEY "padding_token_id", tokenizer_pad(vocabulary->tokenizer));
    add_id(vocabulary, KEY "unknown_token_id", vocabulary->outline.unknown);
}

static Status add_templates(GgufHeader *header, const cJSON *templates) {
    int others = 0;
    for (const cJSON *named = templates->child; named; named = named->next) {
        Path key = {"tokenizer.chat_template"};
        if (strcmp(named->string, "default") != 0) {
            TRY(path_format(&key, "tokenizer.chat_template.%s", named->string));
            others++;
        }
        gguf_add_string(header, key.text, str_from(named->valuestring));
    }
    if (others > 0)
        gguf_add_list(header, "tokenizer.chat_templates", GGUF_STRING, others);
    for (const cJSON *named = templates->child; named; named = named->next)
        if (strcmp(named->string, "default") != 0)
            gguf_append_string(header, str_from(named->string));
    return OK;
}

static Status add_all(GgufVocabulary *vocabulary, const cJSON *templates, const char *name) {
    const char *template = cJSON_GetStringValue(json_member(templates, "default"));
    vocabulary->outline = tokenizer_outline(vocabulary->tokenizer);
    TRY(choose_scheme(vocabulary));
    bool as_phi3 = strips_as_phi3(vocabulary);
    TRY(check_added_tokens(vocabulary, template ? template : "", as_phi3));
    TRY(add_name(vocabulary->header, name, as_phi3));
    add_scheme(vocabulary);
    add_roles(vocabulary);
    TRY(add_templates(vocabulary->header, templates));
    TRY(add_tokens(vocabulary));
    return add_merges(vocabulary);
}

Status gguf_add_vocabulary(GgufHeader *header, const ModelFolder *model, const char *name) {
    GgufVocabulary vocabulary = {header, model, model->encoder.tokenizer,
                                 .size = model->config.vocabulary};
    cJSON *templates = NULL;
    Status status = tokenizer_chat_templates(vocabulary.tokenizer, &templates);
    if (status == OK)
        status = add_all(&vocabulary, templates, name);
    cJSON_Delete(templates);
    return status;
}
