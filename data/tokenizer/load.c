/* Builds a tokenizer from a folder, making the choices that transformers 5 makes. */
#include "data/tokenizer/internal.h"
#include "data/tokenizer/spec.h"
#include "data/tokenizer/tokenizer.h"

static BpeOptions class_bpe_options(const Tokenizer *tokenizer) {
    const Settings *settings = &tokenizer->settings;
    BpeOptions options = {.byte_fallback = settings->class == CLASS_LLAMA, .unknown = NO_TOKEN};
    if (settings->class == CLASS_GEMMA) {
        Str unknown = str_from(settings_default_token(settings, ROLE_UNKNOWN));
        options.unknown = vocabulary_find(&tokenizer->vocabulary, unknown);
        options.byte_fallback = options.fuse_unknown = true;
    }
    return options;
}

/* The normalizer, splitter and decoder that a named class has, whatever its files say. */
static Status build_class_stages(Tokenizer *tokenizer) {
    const Settings *settings = &tokenizer->settings;
    Splitter *splitter = &tokenizer->splitter;
    bool prefix_space = settings->add_prefix_space;
    if (settings->class == CLASS_LLAMA) {
        PrependScheme scheme = settings->legacy ? PREPEND_ALWAYS : PREPEND_FIRST;
        tokenizer->decoder = decoder_for_sentencepiece(prefix_space);
        return splitter_add_metaspace(splitter, str_from(SPACE_MARK),
                                      prefix_space ? scheme : PREPEND_NEVER);
    }
    if (settings->class == CLASS_GEMMA) {
        tokenizer->decoder = decoder_for_sentencepiece(false);
        return normalizer_add_replacement(&tokenizer->normalizer, str_from(" "),
                                          str_from(SPACE_MARK));
    }
    tokenizer->decoder = (Decoder){.byte_level = true};
    if (settings->class != CLASS_GPT2)
        TRY(normalizer_add_nfc(&tokenizer->normalizer));
    const char *words = settings_class_words(settings);
    if (words)
        TRY(splitter_add_regex(splitter, words));
    return splitter_add_byte_level(splitter, prefix_space, !words);
}

static Status in_part(const char *key, Status status) {
    return AT(status, "\"%s\"", key);
}

static Status read_stages(Tokenizer *tokenizer, const cJSON *spec) {
    TRY(in_part("normalizer",
                normalizer_read(&tokenizer->normalizer, json_member(spec, "normalizer"))));
    TRY(in_part("pre_tokenizer",
                splitter_read(&tokenizer->splitter, json_member(spec, "pre_tokenizer"))));
    return in_part("decoder", decoder_read(&tokenizer->decoder, json_member(spec, "decoder")));
}

static Status load_stages(Tokenizer *tokenizer) {
    if (tokenizer->settings.class != CLASS_GENERIC)
        TRY(build_class_stages(tokenizer));
    else if (tokenizer->spec)
        TRY(at_file(&tokenizer->files, TOKENIZER_JSON, read_stages(tokenizer, tokenizer->spec)));
    TRY(text_status(&tokenizer->normalizer.outline));
    return text_status(&tokenizer->splitter.outline);
}

static Status read_bpe_options(const Vocabulary *vocabulary, const cJSON *model,
                               BpeOptions *options) {
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++) {
        const char *affix = "";
        TRY(json_get_string(model, AFFIXES[i], &affix));
        if (*affix)
            return FAIL(ERR_INPUT, "\"%s\" is not supported; use a model whose tokenizer has none",
                        AFFIXES[i]);
    }
    double dropout = 0;
    TRY(json_get_double(model, "dropout", &dropout));
    if (dropout != 0)
        return FAIL(ERR_INPUT, "\"dropout\" makes the ids random; set it to null");
    const char *unknown = NULL;
    TRY(json_get_string(model, "unk_token", &unknown));
    if (unknown)
        options->unknown = vocabulary_find(vocabulary, str_from(unknown));
    TRY(json_get_bool(model, "byte_fallback", &options->byte_fallback));
    TRY(json_get_bool(model, "fuse_unk", &options->fuse_unknown));
    return json_get_bool(model, "ignore_merges", &options->ignore_merges);
}

static Status read_model(Tokenizer *tokenizer, const cJSON *model) {
    if (!model)
        return FAIL(ERR_INPUT, "is missing; download the file again");
    bool untyped_bpe = spec_is(model, "") && json_member(model, "merges"); /* as in GPT-2's file */
    if (!spec_is(model, "BPE") && !untyped_bpe)
        return spec_refuse(model, "BPE, or a SentencePiece tokenizer.model in place of this file");
    TRY(in_part("vocab", vocabulary_read(&tokenizer->vocabulary, json_member(model, "vocab"))));
    BpeOptions options = class_bpe_options(tokenizer);
    if (tokenizer->settings.class == CLASS_GENERIC)
        TRY(read_bpe_options(&tokenizer->vocabulary, model, &options));
    TRY(bpe_create(&tokenizer->vocabulary, options, &tokenizer->bpe));
    return bpe_read_merge_list(tokenizer->bpe, json_member(model, "merges"));
}

static Status load_vocab_and_merges(Tokenizer *tokenizer, Str merges) {
    const TokenizerFiles *files = &tokenizer->files;
    cJSON *vocab;
    TRY(files_parse(files, VOCAB_JSON, &vocab));
    Status status = vocabulary_read(&tokenizer->vocabulary, vocab);
    cJSON_Delete(vocab);
    TRY(at_file(files, VOCAB_JSON, status));
    TRY(bpe_create(&tokenizer->vocabulary, class_bpe_options(tokenizer), &tokenizer->bpe));
    return at_file(files, MERGES_TXT, bpe_read_merge_lines(tokenizer->bpe, merges));
}

static Status load_sentencepiece(Tokenizer *tokenizer, Str file) {
    TRY(piece_model_load(file, &tokenizer->pieces));
    PieceModelInfo info = piece_model_info(tokenizer->pieces);
    for (int32_t id = 0; id < info.size; id++) {
        Str spelling = piece_model_spelling(tokenizer->pieces, id);
        if (!utf8_is_valid(spelling))
            return FAIL(ERR_INPUT, "piece %d is not UTF-8; download the file again", id);
        TRY(vocabulary_add(&tokenizer->vocabulary, spelling, id));
    }
    if (tokenizer->settings.class == CLASS_GENERIC) {
        if (!tokenizer->settings.legacy && info.rewrites_text)
            return FAIL(ERR_INPUT, "a model that normalizes text is not supported with \"legacy\": "
                                   "false; set it to true in tokenizer_config.json");
        tokenizer->decoder = decoder_for_sentencepiece(info.has_prefix);
        return OK;
    }
    /* LlamaTokenizer ranks merges by id where the library goes by score, and so cuts runs of spaces
     * differently. A model must be trained on the ids that transformers will feed it. */
    TRY(bpe_create(&tokenizer->vocabulary, class_bpe_options(tokenizer), &tokenizer->bpe));
    return bpe_derive_merges(tokenizer->bpe);
}

static Status load_vocabulary(Tokenizer *tokenizer) {
    const cJSON *model = json_member(tokenizer->spec, "model");
    const TokenizerFiles *files = &tokenizer->files;
    const Text *pieces = files_find(files, TOKENIZER_MODEL),
               *merges = files_find(files, MERGES_TXT);
    bool has_pair = merges && files_find(files, VOCAB_JSON);
    TokenizerClass class = tokenizer->settings.class;
    bool reads_pieces = class == CLASS_GENERIC || class == CLASS_LLAMA || class == CLASS_GEMMA;
    if (tokenizer->spec)
        return at_file(files, TOKENIZER_JSON, in_part("model", read_model(tokenizer, model)));
    if (pieces && reads_pieces)
        return at_file(files, TOKENIZER_MODEL, load_sentencepiece(tokenizer, text_str(pieces)));
    if (has_pair && !reads_pieces)
        return load_vocab_and_merges(tokenizer, text_str(merges));
    if (has_pair || pieces)
        return FAIL(ERR_INPUT,
                    "%s: the tokenizer class %s cannot read %s; set \"tokenizer_class\" in "
                    "tokenizer_config.json, for example to %s",
                    files->folder, settings_class_name(&tokenizer->settings),
                    has_pair ? VOCAB_JSON : TOKENIZER_MODEL,
                    has_pair ? "GPT2Tokenizer" : "LlamaTokenizer");
    return FAIL(ERR_INPUT,
                "%s has no tokenizer; copy in the base model's tokenizer.json, its "
                "tokenizer.model, or its vocab.json and merges.txt",
                files->folder);
}

/* The post-processor only puts tokens before and after a text. While it is read, TEXT stands in the
 * list for the text itself. */
enum { TEXT = -2 };

static Status append_listed_id(const Tokenizer *tokenizer, TokenList *list, const cJSON *id) {
    if (!spec_is_id(id) || id->valueint >= tokenizer->vocabulary.size)
        return FAIL(ERR_INPUT, "its tokens need ids from the vocabulary, below %d",
                    tokenizer->vocabulary.size);
    return token_list_push(list, id->valueint);
}

static Status append_template_item(const Tokenizer *tokenizer, TokenList *list, const cJSON *spec,
                                   const cJSON *item) {
    const char *name = "";
    TRY(json_get_string(json_member(item, "SpecialToken"), "id", &name));
    const cJSON *token = json_member(json_member(spec, "special_tokens"), name);
    const cJSON *ids = json_member(token, "ids"), *id;
    if (!ids)
        return FAIL(ERR_INPUT, "\"special_tokens\" has no ids for \"%s\"", name);
    cJSON_ArrayForEach(id, ids) {
        TRY(append_listed_id(tokenizer, list, id));
    }
    return OK;
}

/* Fills `outer` with what one processor makes of `inner`. */
static Status wrap(const Tokenizer *tokenizer, const cJSON *spec, Tokens inner, TokenList *outer) {
    if (spec_is(spec, "RobertaProcessing") || spec_is(spec, "BertProcessing")) {
        TRY(append_listed_id(tokenizer, outer, cJSON_GetArrayItem(json_member(spec, "cls"), 1)));
        TRY(token_list_append(outer, inner));
        return append_listed_id(tokenizer, outer, cJSON_GetArrayItem(json_member(spec, "sep"), 1));
    }
    if (!spec_is(spec, "TemplateProcessing"))
        return spec_refuse(spec, "TemplateProcessing, RobertaProcessing or ByteLevel");
    const cJSON *items = json_member(spec, "single"), *item;
    int texts = 0;
    cJSON_ArrayForEach(item, items) {
        bool is_text = json_member(item, "Sequence") != NULL;
        texts += is_text;
        TRY(is_text ? token_list_append(outer, inner)
                    : append_template_item(tokenizer, outer, spec, item));
    }
    return texts == 1 ? OK : FAIL(ERR_INPUT, "\"single\" must hold the text exactly once");
}

static Status apply_processor(const Tokenizer *tokenizer, const cJSON *spec, TokenList *layout) {
    if (!spec || spec_is(spec, "ByteLevel")) /* which adjusts offsets, not ids */
        return OK;
    if (spec_is(spec, "Sequence")) {
        const cJSON *step;
        TRY(spec_first_step(spec, "processors", &step));
        for (; step; step = step->next)
            TRY(apply_processor(tokenizer, step, layout));
        return OK;
    }
    TokenList inner = *layout;
    *layout = (TokenList){0};
    Status status = wrap(tokenizer, spec, (Tokens){inner.ids, (int)inner.count}, layout);
    token_list_free(&inner);
    return status;
}

static Status read_post_processor(Tokenizer *tokenizer, const cJSON *spec) {
    TokenList layout = {0}, *side = &tokenizer->prefix;
    Status status;
    TRY_GOTO(token_list_push(&layout, TEXT));
    TRY_GOTO(apply_processor(tokenizer, spec, &layout));
    for (size_t i = 0; i < layout.count; i++) {
        if (layout.ids[i] == TEXT)
            side = &tokenizer->suffix;
        else
            TRY_GOTO(token_list_push(side, layout.ids[i]));
    }
done:
    token_list_free(&layout);
    return in_part("post_processor", status);
}

static Status load_surrounding_tokens(Tokenizer *tokenizer) {
    const cJSON *spec = tokenizer->spec;
    const Settings *settings = &tokenizer->settings;
    if (spec && settings->class != CLASS_GPT_NEOX)
        return at_file(&tokenizer->files, TOKENIZER_JSON,
                       read_post_processor(tokenizer, json_member(spec, "post_processor")));
    if (settings->add_bos_token && tokenizer->roles[ROLE_BOS] != NO_TOKEN)
        TRY(token_list_push(&tokenizer->prefix, tokenizer->roles[ROLE_BOS]));
    if (settings->add_eos_token && tokenizer->roles[ROLE_EOS] != NO_TOKEN)
        TRY(token_list_push(&tokenizer->suffix, tokenizer->roles[ROLE_EOS]));
    return OK;
}

static Status load(Tokenizer *tokenizer, const char *folder) {
    TRY(files_read(&tokenizer->files, folder));
    TRY(settings_read(&tokenizer->settings, &tokenizer->files));
    TRY(files_parse(&tokenizer->files, TOKENIZER_JSON, &tokenizer->spec));
    TRY(load_vocabulary(tokenizer));
    cJSON_DeleteItemFromObjectCaseSensitive(tokenizer->spec, "model"); /* nearly all of the file */
    TRY(load_stages(tokenizer));
    TRY(load_added_tokens(tokenizer));
    TRY(at_file(&tokenizer->files, "config.json", restore_lost_tokens(tokenizer)));
    return load_surrounding_tokens(tokenizer);
}

Status tokenizer_load(const char *folder, Tokenizer **loaded) {
    TRY(ALLOC(*loaded, 1));
    Status status = load(*loaded, folder);
    if (status != OK) {
        tokenizer_free(*loaded);
        *loaded = NULL;
    }
    return status;
}

/* A fork shares a tokenizer's tables, and has its own of everything that encoding writes to. */
Status tokenizer_fork(const Tokenizer *tokenizer, Tokenizer **forked) {
    TRY(ALLOC(*forked, 1));
    Tokenizer *fork = *forked;
    *fork = *tokenizer;
    fork->is_fork = true;
    fork->normalizer = (Normalizer){0};
    fork->splitter = (Splitter){0};
    fork->bpe = NULL;
    fork->pieces = NULL;
    TRY(load_stages(fork));
    if (tokenizer->bpe)
        return bpe_fork(tokenizer->bpe, &fork->bpe);
    return piece_model_load(text_str(files_find(&tokenizer->files, TOKENIZER_MODEL)),
                            &fork->pieces);
}
