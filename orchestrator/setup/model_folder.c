#include "orchestrator/setup/model_folder.h"

#include <unistd.h>

#include "base/log.h"
#include "data/hub/hub.h"
#include "orchestrator/output/checkpoint.h"
#include "orchestrator/output/run_files.h"

#define WRITE_FROM_COPY                                                                            \
    "; to write its model, copy it into the checkpoints/ of a new folder, and resume there with "  \
    "--max_steps %d"
#define NAME_THE_BASE "; `quartet export --base_model_name_or_path` can be told where that is"

const char *const score_position_names[] = {"last_token", "end_of_turn", NULL};

static Status count_parameters(ModelFolder *model) {
    Model layout;
    Status status = model_create(&layout, &model->config, HEAD_TOKENS, (Lora){0});
    model->parameters = layout.parameters;
    model_free(&layout);
    return status;
}

/* As in transformers, a local folder that has a model beside the adapter is its own base. */
static Status find_folders(ModelFolder *model, const char *name, const char *given_base) {
    HubNeed need = model->only_planned ? HUB_TOKENIZER : HUB_MODEL;
    PeftBase *base = &model->base;
    TRY(hub_resolve(name, need, &model->folder));
    if (!folder_has(model->folder.text, PEFT_CONFIG))
        return OK;
    model->adapter = model->folder;
    if (!given_base && folder_has(name, "config.json") && weights_present(name))
        return OK;
    TRY(given_base ? path_format(&base->name, "%s", given_base)
                   : peft_base(model->adapter.text, base));
    Status status = hub_resolve_at(
        base->name.text, base->revision.text[0] ? base->revision.text : NULL, need, &model->folder);
    return AT(status, "the base model in %s/" PEFT_CONFIG, model->adapter.text);
}

bool model_folder_keeps_adapter(const ModelFolder *model) {
    const WeightSurvey *adapter = &model->adapter_weights;
    bool quantized = model->config.saved.present || adapter->marks.base_bits;
    return (model->options->keeps_adapters || quantized) && adapter->present &&
           !adapter->obstacle[0] && !model->checkpoint.state;
}

static void tell_of_adapter(const ModelFolder *model) {
    const char *obstacle = model->adapter_weights.obstacle;
    const char *use = model_folder_keeps_adapter(model) ? "applied to" : "merged into";
    int bits = model->adapter_weights.marks.base_bits;
    if (model->base.name.text[0])
        log_note("%s is an adapter, which is %s %s%s",
                 path_is_folder(model->name) ? model->adapter.text : model->name, use,
                 model->base.name.text,
                 bits == 4   ? " in 4 bits"
                 : bits == 8 ? " in 8 bits"
                             : "");
    else
        log_note("%s has an adapter, which is %s the model beside it", model->name, use);
    if (model->options->keeps_adapters && obstacle[0])
        log_warning("%s cannot stay apart from its base, since it has %s; so it shares no weights "
                    "with the base, and any training starts a new adapter",
                    model->name, obstacle);
}

static Status refuse_unfinished_run(const char *name) {
    Path newest = {""};
    if (path_is_folder(name) && !folder_has(name, "config.json") &&
        !folder_has(name, PEFT_CONFIG) && !folder_has(name, "actor/config.json"))
        TRY(checkpoint_find_in(name, &newest));
    if (!*newest.text)
        return OK;
    return FAIL(ERR_INPUT, "%s has no finished model; name a checkpoint, such as %s", name,
                newest.text);
}

/* Quantizing a merged model rounds away some of its adapter, and nearly all if the base lay on the
 * codes. Leaves `adapter` empty unless that is to take the place of the model. */
static Status find_own_adapter(const ModelFolder *model, Path *adapter) {
    WeightSurvey survey;
    Path own;
    TRY(path_join(&own, model->name, ADAPTER_FOLDER));
    if (model->bits == 0 || !folder_has(own.text, PEFT_CONFIG))
        return OK;
    TRY(weights_survey_adapter(own.text, true, &survey));
    bool saved_with_model = survey.marks.spaced_shapes;
    if (saved_with_model && (survey.marks.base_bits || !survey.obstacle[0]))
        *adapter = own;
    return OK;
}

static Status check_quantizable(const ModelFolder *model) {
    if (model->bits == 0 || model->bits != model->weights.marks.base_bits)
        return OK;
    return FAIL(
        ERR_INPUT,
        "%s is an adapter merged into a base of %d bits, and quantizing it again would round "
        "the training away; name that adapter or its checkpoint, or %sdo not quantize it",
        model->folder.text, model->bits, model->bits == 4 ? "ask for 8 bits, or " : "");
}

static Status find_start(ModelFolder *model) {
    const CheckpointModel *checkpoint = &model->checkpoint;
    const char *given = model->options->base;
    const char *name = !checkpoint->state ? model->name : given ? given : checkpoint->start.text;
    if (checkpoint->began_from_checkpoint)
        return FAIL(ERR_INPUT,
                    "%s holds what LoRA trained on top of another checkpoint" WRITE_FROM_COPY,
                    model->name, checkpoint->step);
    if (checkpoint->state && !*name)
        return FAIL(ERR_INPUT, "%s does not say which model its run began from" NAME_THE_BASE,
                    model->name);
    TRY(refuse_unfinished_run(name));
    Path adapter = {""};
    TRY(checkpoint->state ? OK : find_own_adapter(model, &adapter));
    name = *adapter.text ? adapter.text : name;
    Status status = find_folders(model, name, checkpoint->state ? NULL : given);
    if (status == ERR_INPUT && checkpoint->state && !given && *name == '/' && !path_is_folder(name))
        return FAIL(
            ERR_INPUT,
            "%s needs the model that its run began from, which is no longer at %s" NAME_THE_BASE,
            model->name, name);
    TRY(*adapter.text
            ? AT(status, "%s can be quantized only as its base and its adapter", model->name)
            : OK);
    TRY(checkpoint->state ? AT(status, "the starting model of %s", model->name) : status);
    if (path_is_folder(name) && realpath(name, model->origin.text))
        return OK;
    return path_format(&model->origin, "%s", name);
}

/* The adapter that went into the weights, or NULL. */
static const char *adapter_of(const ModelFolder *model) {
    return model->adapter.text[0] && !model->checkpoint.replaces_adapter ? model->adapter.text
                                                                         : NULL;
}

/* What LoRA trained makes a model only with the weights that it was trained on. */
static Status check_start(const ModelFolder *model) {
    const CheckpointModel *checkpoint = &model->checkpoint;
    bool comparable =
        checkpoint->templates || !model->adapter.text[0]; /* older ones mixed that in */
    if (!checkpoint->has_lora || model->only_planned || !checkpoint->base_digest || !comparable ||
        checkpoint->base_digest == model->weights.digest)
        return OK;
    if (!model->weights.present)
        return FAIL(
            ERR_INPUT,
            "%s holds what LoRA trained, and %s has no weights to add it to" WRITE_FROM_COPY,
            model->name, model->folder.text, checkpoint->step);
    return FAIL(ERR_INPUT,
                "%s holds what LoRA trained on other weights than those in %s" NAME_THE_BASE,
                model->name, model->folder.text);
}

/* The same holds for an adapter, unless the user has named another base for it. */
static Status check_base(const ModelFolder *model) {
    uint64_t trained_on = model->adapter_weights.marks.base_digest;
    if (!trained_on || model->only_planned || !model->weights.present ||
        trained_on == model->weights.digest)
        return OK;
    if (!model->options->base || model->checkpoint.state)
        return FAIL(
            ERR_INPUT,
            "%s was trained on other weights than those now in %s; put the right ones' "
            "place into its " PEFT_CONFIG ", or merge it with any base by `quartet export "
            "--base_model_name_or_path`. Its run's merged model needs no base, unless it is "
            "quantized",
            model->adapter.text, model->folder.text);
    log_warning("%s was trained on other weights than those in %s", model->adapter.text,
                model->folder.text);
    return OK;
}

static Status add_special_token(ModelFolder *model, const char *spelling) {
    int32_t id;
    TRY(tokenizer_add_special(model->encoder.tokenizer, str_from(spelling), &id));
    config_grow(&model->config, id + 1);
    return OK;
}

/* Gives the tokenizer and the config what the checkpoint's run would have saved in them. */
static Status adopt_checkpoint(ModelFolder *model) {
    CheckpointModel *checkpoint = &model->checkpoint;
    Tokenizer *tokenizer = model->encoder.tokenizer;
    ModelConfig *config = &model->config;
    if (checkpoint->templates) {
        TRY(tokenizer_set_chat_templates(tokenizer, checkpoint->templates));
    } else {
        Chat chat;
        Status status =
            chat_open(&chat, tokenizer, model->eos, checkpoint->chat_template, CHAT_TEMPLATE_FLAG,
                      &(ChatOptions){checkpoint->chat_template_kwargs,
                                     .system_prompt = checkpoint->system_prompt});
        checkpoint->masters.end_token = chat.terminator;
        chat_close(&chat);
        TRY(AT(status, "the chat template of %s", model->name));
        bool keeps_pad = config->pad == checkpoint->masters.end_token && checkpoint->has_lora;
        checkpoint->pad = keeps_pad || !checkpoint->score_position
                              ? config->pad
                              : tokenizer_spare_pad(tokenizer, checkpoint->masters.end_token);
    }
    if (checkpoint->scorer)
        config->pad = checkpoint->pad;
    if (checkpoint->score_position)
        config->from_upstream = false;
    return OK;
}

static Status load_tokenizer(ModelFolder *model) {
    Tokenizer **tokenizer = &model->encoder.tokenizer;
    bool adapters_own =
        model->adapter.text[0] && folder_has(model->adapter.text, "tokenizer_config.json");
    const cJSON *token;
    TRY(tokenizer_load(adapters_own ? model->adapter.text : model->folder.text, tokenizer));
    cJSON_ArrayForEach(token, model->checkpoint.special_tokens) {
        TRY(add_special_token(model, token->valuestring));
    }
    if (model->checkpoint.eot_token)
        TRY(add_special_token(model, model->checkpoint.eot_token));
    return model->options->add_eot_token ? add_special_token(model, model->options->eot_token) : OK;
}

static Status read_card(ModelFolder *model) {
    enum { LONGEST = 64 << 10 };
    Path path;
    TRY(path_join(&path, model->adapter.text[0] ? model->adapter.text : model->folder.text,
                  "README.md"));
    return path_is_file(path.text) && access(path.text, R_OK) == 0
               ? file_read_start(path.text, LONGEST, &model->card)
               : OK;
}

static Status inspect_folders(ModelFolder *model) {
    TRY(read_card(model));
    Status status = weights_survey(model->folder.text, &model->weights);
    if (status == OK && model->adapter.text[0])
        status = weights_survey_adapter(model->adapter.text, model->config.tied,
                                        &model->adapter_weights);
    if (!(status == ERR_INPUT && model->only_planned)) /* a plan does without the weights */
        TRY(status);
    model->has_sentencepiece = folder_has(model->folder.text, "tokenizer.model");
    if (model->adapter.text[0] && !model->checkpoint.state)
        tell_of_adapter(model);
    const char *name = model->base.name.text[0] ? model->base.name.text : model->name;
    if (path_is_folder(name) && realpath(name, model->absolute_name.text))
        return OK;
    return path_format(&model->absolute_name, "%s", name);
}

bool model_folder_has_score(const ModelFolder *model) {
    return model->weights.has_score || model->adapter_weights.has_score || model->checkpoint.scorer;
}

/* Release 0.1.0 read at the end of turn and recorded nothing, so it is known by how it spelled its
 * files. An adapter with a head speaks for itself, whoever wrote its base. */
static const char *trained_position(const ModelFolder *model) {
    const ModelConfig *config = &model->config;
    bool adapted = model->adapter_weights.has_score;
    const WeightMarks *marks = adapted ? &model->adapter_weights.marks : &model->weights.marks;
    const char *recorded = adapted ? marks->score_position : config->score_position;
    bool old = adapted ? marks->spaced_shapes
                       : config->from_release_0_1 || (marks->spaced_shapes && !config->has_version);
    if (model->checkpoint.score_position)
        return model->checkpoint.score_position;
    if (recorded[0])
        return recorded;
    return score_position_names[old ? SCORE_AT_END_OF_TURN : SCORE_AT_LAST_TOKEN];
}

static ScoredText text_for(int position) {
    return position == SCORE_AT_END_OF_TURN ? SCORED_TO_TERMINATOR : SCORED_WHOLE;
}

/* TRL makes the EOS the pad of a base that has none, but an adapter has no config to say so. */
static void warn_of_lost_pad(const ModelFolder *model) {
    if (model->adapter_weights.has_score && model->config.pad < 0 &&
        !model->adapter_weights.marks.spaced_shapes &&
        tokenizer_pad(model->encoder.tokenizer) == model->eos)
        log_warning(
            "%s pads with its EOS, but its base names no pad, so here and in transformers "
            "the score is read at the EOS; if TRL trained it, set \"pad_token_id\" to %d in "
            "%s/config.json",
            model->name, model->eos, model->folder.text);
}

static Status find_score_position(ModelFolder *model) {
    Encoder *encoder = &model->encoder;
    encoder->pad = model->config.pad;
    encoder->scored = text_for(model->options->score_position);
    if (model->config.from_upstream && model->weights.has_score) {
        encoder->scored = SCORED_BEFORE_TERMINATOR;
        return OK;
    }
    if (model->options->score_position != AUTO || !model_folder_has_score(model))
        return OK;
    warn_of_lost_pad(model);
    const char *name = trained_position(model);
    for (int position = 0; score_position_names[position]; position++) {
        encoder->scored = text_for(position);
        if (strcmp(name, score_position_names[position]) == 0)
            return OK;
    }
    return FAIL(ERR_INPUT,
                "%s records the score position \"%s\", which this release does not know; upgrade "
                "Quartet, or pass --score_position",
                model->name, name);
}

/* A pad that is the terminator hides it from the scorer, so another is saved. But a head that was
 * trained with that pad goes on where it was, and an adapter is served with its base's config. */
void model_folder_train_scorer(ModelFolder *model, bool uses_lora) {
    Encoder *encoder = &model->encoder;
    bool goes_on = encoder->scored == SCORED_WHOLE && model_folder_has_score(model);
    encoder->scored = text_for(model->options->score_position);
    bool keeps_pad = model->config.pad == encoder->chat.terminator &&
                     encoder->scored == SCORED_WHOLE && (uses_lora || goes_on);
    if (encoder->tokenizer && !keeps_pad)
        encoder->pad = tokenizer_spare_pad(encoder->tokenizer, encoder->chat.terminator);
}

const char *model_folder_score_position(const ModelFolder *model) {
    return score_position_names[model->encoder.scored == SCORED_WHOLE ? SCORE_AT_LAST_TOKEN
                                                                      : SCORE_AT_END_OF_TURN];
}

Status model_folder_open(ModelFolder *model, const char *name_or_path, const LoadOptions *options,
                         bool only_planned) {
    return model_folder_open_in(model, name_or_path, options, BITS_NONE, only_planned);
}

Status model_folder_open_in(ModelFolder *model, const char *name_or_path,
                            const LoadOptions *options, int bits, bool only_planned) {
    Encoder *encoder = &model->encoder;
    const char *folder = model->folder.text;
    *model = (ModelFolder){.name = name_or_path,
                           .options = options,
                           .only_planned = only_planned,
                           .bits = bits_count(bits)};
    TRY(checkpoint_model_open(&model->checkpoint, name_or_path, !only_planned));
    TRY(find_start(model));
    TRY(config_load(folder, &model->config));
    TRY(inspect_folders(model));
    TRY(check_start(model));
    TRY(check_base(model));
    TRY(check_quantizable(model));
    TRY(count_parameters(model));
    Status status = load_tokenizer(model);
    if (status == ERR_INPUT && model->only_planned && !encoder->tokenizer) {
        log_note("%s; the plan does without it", status_message());
        return OK;
    }
    TRY(status);
    if (model->options->random_init && !model->only_planned && !model->weights.present &&
        !model->checkpoint.state)
        log_note("%s has no weights, so they start at random", name_or_path);
    encoder->vocabulary = model->config.vocabulary;
    model->eos = tokenizer_eos(encoder->tokenizer);
    if (model->eos < 0 && model->config.stops.count > 0)
        model->eos = model->config.stops.ids[0];
    if (model->eos < 0)
        return FAIL(ERR_INPUT,
                    "%s has no token to end a text with; set \"eos_token\" in its "
                    "tokenizer_config.json",
                    folder);
    if (model->eos >= encoder->vocabulary)
        return FAIL(ERR_INPUT,
                    "%s: the tokenizer's EOS is token %d, but config.json has a "
                    "\"vocab_size\" of %d; they belong to different models",
                    folder, model->eos, encoder->vocabulary);
    encoder->chat.terminator = model->eos;
    TRY(model->checkpoint.state ? adopt_checkpoint(model) : OK);
    return find_score_position(model);
}

Status model_folder_use_template(ModelFolder *model, const char *name, const char *flag) {
    Encoder *encoder = &model->encoder;
    if (!encoder->tokenizer)
        return name ? chat_check_name(name, flag) : OK;
    Status status = chat_open(&encoder->chat, encoder->tokenizer, model->eos, name, flag,
                              &model->options->chat);
    return AT(status, "%s", model->name);
}

Status model_folder_share_template(ModelFolder *model, const ModelFolder *owner) {
    Encoder *encoder = &model->encoder;
    if (!encoder->tokenizer || !owner->encoder.tokenizer)
        return OK;
    Status status =
        chat_open_like(&encoder->chat, encoder->tokenizer, model->eos, &owner->encoder.chat);
    return AT(status, "%s", model->name);
}

void model_folder_close(ModelFolder *model) {
    text_free(&model->card);
    encoder_free(&model->encoder);
    checkpoint_model_close(&model->checkpoint);
}

StopTokens model_folder_stop_tokens(const ModelFolder *model, bool ignore_eos) {
    StopTokens stops = {0};
    if (ignore_eos)
        return stops;
    for (int i = 0; i < CHAT_STOP_COUNT; i++)
        stop_tokens_add(&stops, chat_stops(&model->encoder.chat).ids[i]);
    stop_tokens_add(&stops, model->eos);
    for (int i = 0; i < model->config.stops.count; i++)
        stop_tokens_add(&stops, model->config.stops.ids[i]);
    return stops;
}

Status model_folder_check_vocabulary(const ModelFolder *reader, const ModelFolder *policy,
                                     int tokens, const char *flag, const char *advice) {
    if (!encoders_agree(&reader->encoder, &policy->encoder))
        return FAIL(ERR_INPUT,
                    "%s %s has another vocabulary than the actor, whose tokens it must "
                    "read; %s",
                    flag, reader->name, advice);
    if (reader->config.vocabulary < tokens)
        return FAIL(ERR_INPUT, "%s %s has a \"vocab_size\" of %d, below the actor's %d; %s", flag,
                    reader->name, reader->config.vocabulary, tokens, advice);
    return OK;
}

Status model_folder_check_reference(const ModelFolder *reference, const ModelFolder *policy) {
    return model_folder_check_vocabulary(reference, policy, policy->config.vocabulary,
                                         "--ref_model_name_or_path",
                                         "leave the flag out to use the actor's starting weights");
}

int model_folder_token_count(const ModelFolder *model) {
    const Tokenizer *tokenizer = model->encoder.tokenizer;
    return MIN(model->config.vocabulary, tokenizer ? tokenizer_size(tokenizer) : INT_MAX);
}

/* The token that the model has learned to end a text with; the terminator if no other is known. */
static int32_t end_of_text(const ModelFolder *model) {
    const Tokenizer *tokenizer = model->encoder.tokenizer;
    StopTokens ends = model->config.stops;
    int32_t terminator = model->encoder.chat.terminator;
    int32_t usual = tokenizer_added_id(tokenizer, str_from("<|endoftext|>"));
    stop_tokens_add(&ends, model->eos);
    if (usual >= 0)
        stop_tokens_add(&ends, usual);
    for (int i = 0; i < ends.count; i++)
        if (ends.ids[i] != terminator &&
            ends.ids[i] < model->config.vocabulary - model->config.added_rows)
            return ends.ids[i];
    return terminator;
}

EndRow model_folder_end_row(const ModelFolder *model) {
    const Chat *chat = &model->encoder.chat;
    if (!chat->present || chat->terminator >= model->config.vocabulary)
        return (EndRow){0};
    return (EndRow){true, chat->terminator, end_of_text(model), chat->terminator == model->eos};
}

EngineOptions model_folder_engine(const ModelFolder *model, const Run *run, const char *name,
                                  HeadKind head, double temperature) {
    MastersOptions masters = model->checkpoint.masters;
    masters.file = model->checkpoint.state ? model->checkpoint.file.text : NULL;
    return (EngineOptions){
        .name = name,
        .folder = model->folder.text,
        .head = head,
        .type = run->type,
        .bits = adapter_of(model) ? model->adapter_weights.marks.base_bits : 0,
        .initialisation = {model->options->random_init, NEW_SCORE_REFUSED, run->options->seed,
                           model->options->reward_class, masters},
        .temperature = temperature,
        .only_planned = model->only_planned,
        .adapter = adapter_of(model),
        .keeps_adapter = model_folder_keeps_adapter(model),
        .tokens = model->config.vocabulary,
    };
}

Status model_folder_length(const ModelFolder *model, const char *flag, int given, int fallback,
                           int *length) {
    int context = model->config.context;
    *length = given == AUTO ? MIN(fallback, context) : given;
    if (*length > context)
        return FAIL(ERR_INPUT, "%s %d is beyond the context of %s, which is %d tokens; lower it",
                    flag, given, model->name, context);
    return OK;
}

static Status find_alone(ModelFolder *model) {
    TRY(checkpoint_model_open(&model->checkpoint, model->name, false));
    return model->checkpoint.state ? find_start(model)
                                   : hub_resolve(model->name, HUB_TOKENIZER, &model->folder);
}

Status model_folder_find(const char *name_or_path, Path *folder) {
    ModelFolder model = {name_or_path, &(LoadOptions){0}, .only_planned = true};
    Status status = find_alone(&model);
    *folder = model.folder;
    model_folder_close(&model);
    return status;
}

Status model_folder_load_tokenizer(const char *name_or_path, Tokenizer **tokenizer) {
    ModelFolder model = {name_or_path, &(LoadOptions){0}, .only_planned = true};
    Status status = find_alone(&model);
    if (status == OK && (status = load_tokenizer(&model)) == OK) {
        *tokenizer = model.encoder.tokenizer;
        model.encoder.tokenizer = NULL;
    }
    model_folder_close(&model);
    return status;
}
