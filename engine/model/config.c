#include "engine/model/config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "engine/model/config_keys.h"
#include "engine/model/family.h"
#include "engine/model/quantization_config.h"

#define CONFIG "config.json"
#define GENERATION "generation_config.json"

#define TEXT_KEY "text_config"
#define QUANTIZATION_KEY "quantization_config"
#define VERSION_KEY "quartet_version"
#define SCORE_POSITION_KEY "quartet_score_position"
#define UPSTREAM_KEY "end_token_id" /* only DeepSpeed-Chat writes it */

static Status add_stop(const cJSON *id, ModelConfig *config) {
    StopTokens *stops = &config->stops;
    if (!cJSON_IsNumber(id))
        return FAIL(ERR_INPUT, "\"eos_token_id\" must be an integer or a list of them");
    if (id->valueint < 0 || id->valueint >= config->vocabulary)
        return OK; /* it can never be drawn */
    if (!stop_tokens_add(stops, id->valueint))
        return FAIL(ERR_INPUT, "\"eos_token_id\" lists more than %d tokens", MAX_STOP_TOKENS);
    return OK;
}

static Status read_stops(const cJSON *json, ModelConfig *config) {
    const cJSON *ids = json_member(json, "eos_token_id"), *id;
    if (ids && !cJSON_IsArray(ids))
        return add_stop(ids, config);
    cJSON_ArrayForEach(id, ids) TRY(add_stop(id, config));
    return OK;
}

static Status read_dropout(const cJSON *json, ModelConfig *config) {
    for (int place = 0; place < DROP_PLACES; place++) {
        const char *key = config->family->dropout_keys[place];
        double rate = config->dropout[place];
        if (key)
            TRY(json_get_double(json, key, &rate));
        if (!(rate >= 0 && rate < 1))
            return FAIL(ERR_INPUT, "\"%s\" must be at least 0 and below 1", key);
        config->dropout[place] = rate;
    }
    return OK;
}

/* Keys that transformers honours in every family. */
static Status read_common_keys(const cJSON *json, ModelConfig *config) {
    const cJSON *quantization = json_member(json, QUANTIZATION_KEY);
    Status status = quantization ? quantization_config_read(quantization, &config->saved) : OK;
    TRY(AT(status, "\"" QUANTIZATION_KEY "\""));
    if (key_is_set(json, "per_layer_config") && !config->family->reads_layer_configs)
        return FAIL(ERR_INPUT, "\"per_layer_config\" is not supported; remove it");
    if (key_is_set(json, "configuration_files"))
        return FAIL(ERR_INPUT,
                    "\"configuration_files\" is not supported; make the one that is meant " CONFIG);
    if (key_is_set(json, "transformers_weights"))
        return FAIL(ERR_INPUT, "\"transformers_weights\" is not supported; remove it, and give the "
                               "file its standard name");
    return key_require_bool(json, "is_causal", true);
}

static Status check_heads(const ModelConfig *config) {
    for (const BlockConfig *b = config->blocks; b < config->blocks + config->layers; b++)
        if (b->attention.heads.width > MAX_HEAD_WIDTH || b->attention.heads.queries > MAX_HEADS)
            return FAIL(ERR_INPUT, "at most %d heads, each %d wide, are supported", MAX_HEADS,
                        MAX_HEAD_WIDTH);
    return OK;
}

/* Each table that some block uses, for the heads of the first that does. */
static Status read_rotaries(const cJSON *json, ModelConfig *config) {
    for (const BlockConfig *b = config->blocks; b < config->blocks + config->layers; b++) {
        if (b->mixer != &attention_mixer || b->attention.rotary == NO_ROTARY)
            continue;
        Rotary *rotary = &config->rotaries[b->attention.rotary];
        if (!rotary->width)
            TRY(rope_read(json, &config->family->rope[b->attention.rotary],
                          b->attention.heads.width, config->context, rotary));
    }
    return OK;
}

static Status read_text_model(const cJSON *json, ModelConfig *config) {
    TRY(config->family->read(json, config));
    TRY(check_heads(config));
    TRY(read_rotaries(json, config));
    TRY(read_dropout(json, config));
    if (key_is_null(json, "pad_token_id"))
        config->pad = -1;
    return json_get_int(json, "pad_token_id", &config->pad);
}

static Status read_nested(const cJSON *text, ModelConfig *config) {
    if (!cJSON_IsObject(text))
        return FAIL(ERR_INPUT, "must be an object, with the text model's keys");
    TRY(json_check_unique_keys(text));
    TRY(read_common_keys(text, config));
    TRY(read_text_model(text, config));
    return read_stops(text, config);
}

static Status read_config(const cJSON *json, ModelConfig *config) {
    const char *model_type = NULL;
    TRY(json_get_string(json, "model_type", &model_type));
    if (!model_type)
        return FAIL(ERR_INPUT, "unknown architecture: \"model_type\" is missing");
    TRY(family_find(model_type, &config->family));
    TRY(read_common_keys(json, config));
    if (config->family->nested) {
        Status status = read_nested(json_member(json, TEXT_KEY), config);
        TRY(AT(status, "\"" TEXT_KEY "\""));
    } else {
        TRY(read_text_model(json, config));
    }
    TRY(json_get_bool(json, "tie_word_embeddings", &config->tied));
    config->from_upstream = json_member(json, UPSTREAM_KEY) != NULL;
    config->has_version = json_member(json, VERSION_KEY) != NULL;
    const char *position = "";
    TRY(json_get_string(json, SCORE_POSITION_KEY, &position));
    snprintf(config->score_position, sizeof config->score_position, "%s", position);
    return read_stops(json, config);
}

static Status read_file(const char *folder, const char *name, cJSON **json,
                        Status (*read)(const cJSON *, ModelConfig *), ModelConfig *config) {
    TRY(json_load(folder, name, json));
    Status status = json_check_unique_keys(*json);
    if (status == OK)
        status = read(*json, config);
    return AT(status, "%s/%s", folder, name);
}

static Status recognise_release(const char *folder, ModelConfig *config) {
    Path path;
    Text contents = {0};
    TRY(path_join(&path, folder, CONFIG));
    Status status = file_read(path.text, &contents);
    config->from_release_0_1 = !config->has_version && strstr(text_str(&contents).bytes, "\":\t");
    text_free(&contents);
    return status;
}

Status config_read(const char *folder, ConfigFiles *files, ModelConfig *config) {
    *files = (ConfigFiles){0};
    *config = (ModelConfig){.embedding_scale = 1,
                            .residual_scale = 1,
                            .logit_scale = 1,
                            .pad = -1,
                            .init_deviation = 0.02};
    if (!folder_has(folder, CONFIG))
        return FAIL(ERR_INPUT, "%s has no " CONFIG ", so it is not a model folder%s", folder,
                    folder_has(folder, "actor/" CONFIG) ? "; its actor/ and critic/ are" : "");
    TRY(read_file(folder, CONFIG, &files->model, read_config, config));
    TRY(recognise_release(folder, config));
    if (!folder_has(folder, GENERATION))
        return OK;
    return read_file(folder, GENERATION, &files->generation, read_stops, config);
}

void config_files_free(ConfigFiles *files) {
    cJSON_Delete(files->model);
    cJSON_Delete(files->generation);
    *files = (ConfigFiles){0};
}

Status config_load(const char *folder, ModelConfig *config) {
    ConfigFiles files;
    Status status = config_read(folder, &files, config);
    config_files_free(&files);
    return status;
}

void config_grow(ModelConfig *config, int tokens) {
    int added = tokens > config->vocabulary ? CEIL_DIV(tokens, 8) * 8 - config->vocabulary : 0;
    config->vocabulary += added;
    config->added_rows += added;
}

static Status describe_scorer(cJSON *json, ConfigChanges changes) {
    if (changes.score_position)
        TRY(json_set(json, SCORE_POSITION_KEY, cJSON_CreateString(changes.score_position)));
    cJSON_DeleteItemFromObjectCaseSensitive(json, "problem_type");
    cJSON_DeleteItemFromObjectCaseSensitive(json, "num_labels");
    cJSON_DeleteItemFromObjectCaseSensitive(json, "_num_labels");
    TRY(json_set(json, "id2label", cJSON_Parse("{\"0\": \"LABEL_0\"}")));
    return json_set(json, "label2id", cJSON_Parse("{\"LABEL_0\": 0}"));
}

/* transformers 5 reads "dtype", and 4 "torch_dtype". */
static Status set_type(cJSON *json, DataType type) {
    static const char *const torch_types[] = {"float32", "bfloat16", "float16"};
    cJSON_DeleteItemFromObjectCaseSensitive(json, QUANTIZATION_KEY);
    TRY(json_set(json, "dtype", cJSON_CreateString(torch_types[type])));
    return json_set(json, "torch_dtype", cJSON_CreateString(torch_types[type]));
}

static Status change_text_model(cJSON *json, const ModelConfig *config, ConfigChanges changes) {
    const Family *family = config->family;
    TRY(json_set(json, "vocab_size", cJSON_CreateNumber(changes.vocabulary)));
    if (config->layer_input_width)
        TRY(json_set(json, LAYER_VOCABULARY_KEY, cJSON_CreateNumber(changes.vocabulary)));
    TRY(set_type(json, changes.type));
    for (int table = 0; table < MAX_ROTARIES; table++)
        if (config->rotaries[table].width)
            TRY(rope_write_separate_keys(json, &family->rope[table]));
    for (int place = 0; place < DROP_PLACES && changes.dropout >= 0; place++)
        if (family->dropout_keys[place])
            TRY(json_set(json, family->dropout_keys[place], json_create_float(changes.dropout)));
    return changes.scorer ? json_set(json, "pad_token_id", cJSON_CreateNumber(changes.pad)) : OK;
}

static Status change_config(cJSON *json, const ModelConfig *config, ConfigChanges changes) {
    const Family *family = config->family;
    const char *class_name = changes.scorer ? family->scorer_class : family->language_class;
    cJSON_DeleteItemFromObjectCaseSensitive(json, "_name_or_path");
    cJSON_DeleteItemFromObjectCaseSensitive(json, UPSTREAM_KEY);
    cJSON_DeleteItemFromObjectCaseSensitive(json, SCORE_POSITION_KEY);
    TRY(json_set(json, VERSION_KEY, cJSON_CreateString(QUARTET_VERSION)));
    TRY(json_set(json, "architectures", cJSON_CreateStringArray(&class_name, 1)));
    if (family->nested)
        TRY(set_type(json, changes.type));
    TRY(change_text_model(family->nested ? cJSON_GetObjectItemCaseSensitive(json, TEXT_KEY) : json,
                          config, changes));
    return changes.scorer ? describe_scorer(json, changes) : OK;
}

/* Other programs then stop where training taught the model to. */
static Status change_generation(cJSON *json, StopTokens stops, const ConfigChanges *changes) {
    stop_tokens_add(&stops, changes->terminator);
    for (int i = 0; i < changes->stops.count; i++)
        stop_tokens_add(&stops, changes->stops.ids[i]);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "_from_model_config");
    return json_set(json, "eos_token_id",
                    stops.count == 1 ? cJSON_CreateNumber(stops.ids[0])
                                     : cJSON_CreateIntArray(stops.ids, stops.count));
}

/* Without a file of its own, transformers takes these from config.json. */
static Status inherit_generation(cJSON *generation, const cJSON *model) {
    static const char *const keys[] = {"bos_token_id",      "pad_token_id", "do_sample",
                                       "temperature",       "top_k",        "top_p",
                                       "repetition_penalty"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_member(model, keys[i]))
            TRY(json_set(generation, keys[i], cJSON_Duplicate(json_member(model, keys[i]), true)));
    return OK;
}

Status config_save(const ModelConfig *config, const ConfigFiles *source, ConfigChanges changes,
                   const char *folder) {
    ConfigFiles files = {cJSON_Duplicate(source->model, true),
                         source->generation ? cJSON_Duplicate(source->generation, true)
                                            : cJSON_CreateObject()};
    Status status;
    TRY_GOTO(files.model && files.generation
                 ? OK
                 : FAIL(ERR_SYSTEM, "out of memory while writing " CONFIG));
    if (!source->generation)
        TRY_GOTO(inherit_generation(files.generation, source->model));
    TRY_GOTO(change_generation(files.generation, config->stops, &changes));
    TRY_GOTO(change_config(files.model, config, changes));
    TRY_GOTO(json_save(folder, GENERATION, files.generation));
    status = json_save(folder, CONFIG, files.model);
done:
    config_files_free(&files);
    return status;
}
