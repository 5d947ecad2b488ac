#include "engine/weights/peft.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/config_keys.h"
#include "engine/weights/formats/safetensors.h"
#include "engine/weights/formats/torch.h"
#include "engine/weights/towers.h"

#define OLDER_WEIGHTS "adapter_model.bin"
#define MERGE_IT "merge it with PEFT's merge_and_unload(), and pass that model"

enum { MAX_RANK = 4096 };

static Status read_base(const cJSON *json, PeftBase *base) {
    const char *name = "", *revision = "";
    TRY(json_get_string(json, "base_model_name_or_path", &name));
    TRY(json_get_string(json, "revision", &revision));
    if (!*name)
        return FAIL(ERR_INPUT, "\"base_model_name_or_path\" is missing; set it to the model that "
                               "the adapter was trained on");
    TRY(path_format(&base->name, "%s", name));
    return path_format(&base->revision, "%s", revision);
}

Status peft_base(const char *folder, PeftBase *base) {
    cJSON *json;
    TRY(json_load(folder, PEFT_CONFIG, &json));
    Status status = read_base(json, base);
    cJSON_Delete(json);
    return AT(status, "%s/" PEFT_CONFIG, folder);
}

/* Other ways to start the factors also change the base model's matrices. */
static bool starts_plainly(const cJSON *json) {
    const char *how = cJSON_GetStringValue(json_member(json, "init_lora_weights"));
    return !how || !strcmp(how, "gaussian") || !strcmp(how, "eva") || !strcmp(how, "orthogonal");
}

/* The name's end that a key of "rank_pattern" or "alpha_pattern" stands for. False if it is more of
 * a regular expression than PEFT itself writes. */
static bool pattern_ending(const char *key, char ending[TENSOR_NAME_SIZE]) {
    size_t length = 0;
    key += strncmp(key, ".*\\.", 4) == 0 ? 4 : 0;
    for (; *key && length + 1 < TENSOR_NAME_SIZE; key++) {
        key += key[0] == '\\' && key[1] == '.';
        if (!isalnum((unsigned char)*key) && *key != '_' && *key != '.')
            break;
        ending[length++] = *key;
    }
    ending[length] = '\0';
    return *key == '\0';
}

/* PEFT gives a mixture's stacks ranks of their own. */
static Status check_pattern(const cJSON *json, const char *key, bool of_ranks) {
    const cJSON *pattern = json_member(json, key), *entry;
    char ending[TENSOR_NAME_SIZE];
    if (!key_is_set(json, key))
        return OK;
    bool plain = key_is_set(json, "target_parameters") && cJSON_IsObject(pattern);
    cJSON_ArrayForEach(entry, pattern) {
        plain = plain && pattern_ending(entry->string, ending) && cJSON_IsNumber(entry) &&
                (!of_ranks || (entry->valueint >= 1 && entry->valueint <= MAX_RANK));
    }
    return plain ? OK : FAIL(ERR_INPUT, "this \"%s\" is not supported; " MERGE_IT, key);
}

static Status read_config(Peft *peft, const cJSON *json) {
    static const char *const variants[] = {
        "use_dora",   "use_qalora",   "layer_replication", "alora_invocation_tokens", "lora_bias",
        "use_bdlora", "arrow_config", "kasa_config",       "monteclora_config"};
    const char *type = "LORA";
    peft->alpha = peft->rank = 8;
    TRY(json_get_string(json, "peft_type", &type));
    TRY(json_get_int(json, "r", &peft->rank));
    TRY(json_get_double(json, "lora_alpha", &peft->alpha));
    TRY(json_get_bool(json, "use_rslora", &peft->stabilised));
    TRY(json_get_bool(json, "ensure_weight_tying", &peft->keeps_tie));
    if (strcmp(type, "LORA") != 0)
        return FAIL(ERR_INPUT, "\"peft_type\": \"%s\" is not supported; " MERGE_IT, type);
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (key_is_set(json, variants[i]))
            return FAIL(ERR_INPUT, "\"%s\" is not supported; " MERGE_IT, variants[i]);
    if (!starts_plainly(json))
        return FAIL(ERR_INPUT, "this \"init_lora_weights\" changed the base model; " MERGE_IT);
    if (peft->rank < 1 || peft->rank > MAX_RANK)
        return FAIL(ERR_INPUT, "\"r\" must be from 1 to %d", MAX_RANK);
    TRY(check_pattern(json, "rank_pattern", true));
    return check_pattern(json, "alpha_pattern", false);
}

Status peft_open(Peft *peft, const char *folder) {
    Path path;
    bool older = !folder_has(folder, PEFT_WEIGHTS) && folder_has(folder, OLDER_WEIGHTS);
    TRY(json_load(folder, PEFT_CONFIG, &peft->config));
    Status status = read_config(peft, peft->config);
    TRY(AT(status, "%s/" PEFT_CONFIG, folder));
    TRY(path_join(&path, folder, older ? OLDER_WEIGHTS : PEFT_WEIGHTS));
    TRY(format_open_file(older ? &torch_format : &safetensors_format, &peft->stored, path.text));
    if (peft->stored.count == 0)
        return FAIL(ERR_INPUT, "%s holds no tensors; save the adapter again", path.text);
    return ALLOC(peft->used, peft->stored.count);
}

void peft_close(Peft *peft) {
    tensor_files_close(&peft->stored);
    cJSON_Delete(peft->config);
    free(peft->used);
    *peft = (Peft){0};
}

typedef struct {
    char text[TENSOR_NAME_SIZE + 80];
} Name;

/* Of a checkpoint with towers, AutoModelForCausalLM may load only the text model. An adapter that
 * was trained on that lacks one part of each name. */
static Name without_towers(const char *name) {
    static const char part[] = "language_model.";
    const char *at = strstr(name, part);
    Name shorter;
    snprintf(shorter.text, sizeof shorter.text, "%.*s%s", at ? (int)(at - name) : 0, name,
             at ? at + strlen(part) : name);
    return shorter;
}

/* The module of `name`, then `middle`, then `ending`. */
static const StoredTensor *find(const Peft *peft, const char *name, const char *middle,
                                const char *ending) {
    char key[TENSOR_NAME_SIZE + 80];
    snprintf(key, sizeof key, PEFT_WRAPPER "%.*s%s%s", module_length(name), name, middle, ending);
    const StoredTensor *stored = tensor_files_find(&peft->stored, key);
    stored = stored ? stored : tensor_files_find(&peft->stored, without_towers(key).text);
    if (stored)
        peft->used[stored - peft->stored.tensors] = true;
    return stored;
}

const StoredTensor *peft_replacement(const Peft *peft, const char *name) {
    const char *ending = name + module_length(name);
    const StoredTensor *stored = find(peft, name, "", ending);
    return stored ? stored : find(peft, name, ".base_layer", ending);
}

/* PEFT's rule: the key is the whole of a name, or its end after a dot. */
static bool ends_with_key(const char *key, Str name) {
    size_t length = strlen(key);
    return str_ends_with(name, str_from(key)) &&
           (length == name.length || name.bytes[name.length - length - 1] == '.');
}

bool peft_key_matches(const char *key, Str name) {
    Name shorter = without_towers(name.bytes);
    size_t removed = strlen(name.bytes) - strlen(shorter.text);
    return ends_with_key(key, name) ||
           (removed < name.length &&
            ends_with_key(key, (Str){shorter.text, name.length - removed}));
}

static bool names_module(const char *key, const char *tensor_name) {
    return peft_key_matches(key, (Str){tensor_name, module_length(tensor_name)});
}

static bool lists_name(const cJSON *list, Str name) {
    const cJSON *key;
    cJSON_ArrayForEach(key, list) {
        if (cJSON_IsString(key) && peft_key_matches(key->valuestring, name))
            return true;
    }
    return false;
}

static bool lists_module(const cJSON *list, const Tensor *matrix) {
    return lists_name(list, (Str){matrix->name, module_length(matrix->name)});
}

static bool targets_parameter(const Peft *peft, const Tensor *matrix) {
    ParameterName name = parameter_name(matrix);
    return lists_name(json_member(peft->config, "target_parameters"), str_from(name.text));
}

/* The first of the pattern's values that is for the matrix, or else `usual`. */
static double value_for(const Peft *peft, const char *key, const Tensor *matrix, double usual) {
    ParameterName name = parameter_name(matrix);
    const cJSON *pattern = json_member(peft->config, key), *entry;
    char ending[TENSOR_NAME_SIZE];
    if (!targets_parameter(peft, matrix))
        name.text[module_length(name.text)] = '\0';
    cJSON_ArrayForEach(entry, pattern) {
        if (pattern_ending(entry->string, ending) && peft_key_matches(ending, str_from(name.text)))
            return entry->valuedouble;
    }
    return usual;
}

/* An expert's factors are stacked with the others'; see Export. */
typedef struct {
    const StoredTensor *down, *up;
    int rank, experts; /* 1 for a matrix that is no expert's */
} Pair;

static Pair find_factors(const Peft *peft, const Tensor *matrix) {
    if ((matrix->kind != TENSOR_MATRIX && matrix->kind != TENSOR_SCORE) ||
        (matrix->stacking.experts && !targets_parameter(peft, matrix)))
        return (Pair){0};
    ParameterName name = parameter_name(matrix);
    const Tensor *outer = outer_matrix(matrix);
    const char *inner = outer && targets_parameter(peft, outer) ? ".base_layer" : "";
    return (Pair){find(peft, name.text, inner, ".lora_A.weight"),
                  find(peft, name.text, inner, ".lora_B.weight"),
                  (int)value_for(peft, "rank_pattern", matrix, peft->rank),
                  MAX(1, matrix->stacking.experts)};
}

AdapterSize peft_size(const Peft *peft, const Tensor *matrix) {
    Pair pair = find_factors(peft, matrix);
    return pair.down
               ? (AdapterSize){pair.rank, value_for(peft, "alpha_pattern", matrix, peft->alpha)}
               : (AdapterSize){0};
}

void peft_keep_label(Peft *peft, int labels, int label) {
    const StoredTensor *up = find(peft, SCORE_TENSOR, ".lora_B", ".weight");
    if (up && up->type != TYPE_COUNT && shape_equal(up->shape, (Shape){2, {labels, peft->rank}}))
        tensor_files_keep_row(&peft->stored, up, label);
}

static bool fits(Pair pair, const Tensor *matrix) {
    int rank = pair.rank * pair.experts;
    if (!pair.down || !pair.up)
        return !pair.down && !pair.up;
    return pair.down->type != TYPE_COUNT && pair.up->type != TYPE_COUNT &&
           shape_equal(pair.down->shape, (Shape){2, {rank, matrix->columns}}) &&
           shape_equal(pair.up->shape, (Shape){2, {matrix->rows, rank}});
}

static bool lists_layer(const cJSON *layers, int layer) {
    const cJSON *listed;
    cJSON_ArrayForEach(listed, layers) {
        if (cJSON_GetNumberValue(listed) == layer)
            return true;
    }
    return cJSON_GetNumberValue(layers) == layer;
}

/* The key for which PEFT would pass over the matrix's factors, or NULL. A regular expression in
 * place of a list is taken to agree with the file. */
static const char *key_that_omits(const Peft *peft, const Tensor *matrix) {
    const cJSON *targets = json_member(peft->config, "target_modules");
    if (targets_parameter(peft, matrix))
        return NULL;
    if (cJSON_IsArray(targets) && !lists_module(targets, matrix))
        return "target_modules";
    if (lists_module(json_member(peft->config, "exclude_modules"), matrix))
        return "exclude_modules";
    if (key_is_set(peft->config, "layers_to_transform") &&
        !lists_layer(json_member(peft->config, "layers_to_transform"), matrix->layer))
        return "layers_to_transform";
    return NULL;
}

static Status check_factors(const Peft *peft, const Tensor *matrix) {
    Pair pair = find_factors(peft, matrix);
    const char *key = pair.down ? key_that_omits(peft, matrix) : NULL;
    if (!fits(pair, matrix))
        return FAIL(ERR_INPUT,
                    "the factors of %s do not fit it; check \"r\" and \"base_model_name_or_path\"",
                    parameter_name(matrix).text);
    if (key)
        return FAIL(ERR_INPUT, "it has factors for %s, which \"%s\" leaves out; " MERGE_IT,
                    parameter_name(matrix).text, key);
    return OK;
}

/* Rows of a table that were trained alone. */
typedef struct {
    const StoredTensor *stored; /* [tokens, width]; NULL if there are none */
    const cJSON *tokens;
} TrainedRows;

static TrainedRows find_rows_named(const Peft *peft, const char *name) {
    const cJSON *tokens = json_member(peft->config, "trainable_token_indices");
    if (cJSON_IsObject(tokens))
        for (tokens = tokens->child; tokens && !names_module(tokens->string, name);)
            tokens = tokens->next;
    return (TrainedRows){tokens ? find(peft, name, PEFT_ROWS, "") : NULL, tokens};
}

static TrainedRows find_rows(const Peft *peft, const Model *model, const Tensor *table) {
    TrainedRows rows = find_rows_named(peft, table->name);
    bool own_head = model->head == HEAD_TOKENS && !model->config.tied && table == model_head(model);
    return !rows.stored && own_head ? find_rows_named(peft, HEAD_TENSOR) : rows;
}

int32_t peft_end_token(const Peft *peft, const Model *model) {
    if (model->head == HEAD_SCALAR && !model->config.tied)
        return -1;
    TrainedRows rows = find_rows(peft, model, model_head(model));
    return rows.stored && rows.tokens->child ? rows.tokens->child->valueint : -1;
}

static Status check_rows(TrainedRows rows, const Tensor *table) {
    if (!rows.stored)
        return OK;
    Shape shape = {2, {cJSON_GetArraySize(rows.tokens), table->columns}};
    bool fit = !table->transposed && rows.stored->type != TYPE_COUNT &&
               shape_equal(rows.stored->shape, shape);
    for (const cJSON *token = rows.tokens->child; token; token = token->next)
        fit &= cJSON_IsNumber(token) && token->valueint >= 0 && token->valueint < table->rows;
    if (!fit)
        return FAIL(ERR_INPUT, "\"trainable_token_indices\" does not fit %s; " MERGE_IT,
                    table->name);
    return OK;
}

Status peft_replace_rows(const Peft *peft, const Model *model, const Tensor *table, size_t first,
                         size_t count, float *values) {
    TrainedRows rows = find_rows(peft, model, table);
    size_t width = table->columns, stored_at = 0;
    for (const cJSON *token = rows.stored ? rows.tokens->child : NULL; token;
         token = token->next, stored_at += width) {
        size_t start = token->valueint * width;
        size_t from = MAX(first, start), to = MIN(first + count, start + width);
        if (from < to)
            TRY(tensor_files_read(&peft->stored, rows.stored, stored_at + from - start, to - from,
                                  values + from - first));
    }
    return OK;
}

static Status is_zero(const Peft *peft, const StoredTensor *stored, bool *zero) {
    float values[1 << 12];
    size_t count = shape_bytes(stored->shape, TYPE_F32) / sizeof(float);
    *zero = true;
    for (size_t done = 0; done < count && *zero; done += COUNT_OF(values)) {
        size_t part = MIN(COUNT_OF(values), count - done);
        TRY(tensor_files_read(&peft->stored, stored, done, part, values));
        for (size_t i = 0; i < part; i++)
            *zero &= values[i] == 0;
    }
    return OK;
}

/* A target such as "q_proj" gives a tower factors too. After training on text alone their B is
 * still zero, so the tower is the base's. */
static Status check_leftover(const Peft *peft, const Model *model, const StoredTensor *stored) {
    Str name = str_from(stored->name), wrapper = str_from(PEFT_WRAPPER);
    bool in_tower = stored->type != TYPE_COUNT && str_starts_with(name, wrapper) &&
                    names_tower(model->config.family->names, str_after(name, wrapper.length));
    bool idle = in_tower && str_ends_with(name, str_from(".lora_A.weight"));
    if (in_tower && str_ends_with(name, str_from(".lora_B.weight")))
        TRY(is_zero(peft, stored, &idle));
    if (idle)
        return OK;
    return FAIL(ERR_INPUT, "%s: %s %s; " MERGE_IT, peft->stored.files->path,
                in_tower ? "it changes a tower, with" : "there is no place for its tensor",
                stored->name);
}

Status peft_check(const Peft *peft, const Model *model) {
    if (model->head == HEAD_SCALAR) { /* a language model's adapter may start a reward model */
        peft_replacement(peft, HEAD_TENSOR);
        find_rows_named(peft, HEAD_TENSOR);
    }
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        Status status = check_factors(peft, t);
        if (status == OK)
            status = check_rows(find_rows(peft, model, t), t);
        TRY(AT(status, "%s", peft->stored.files->path));
    }
    for (size_t i = 0; i < peft->stored.count; i++)
        if (!peft->used[i])
            TRY(check_leftover(peft, model, &peft->stored.tensors[i]));
    return OK;
}

/* Of each run of `experts` elements, this expert's. */
static Status read_interleaved(const Peft *peft, Pair pair, const Tensor *matrix, float *up) {
    size_t count = (size_t)matrix->rows * pair.rank;
    float *all;
    TRY(ALLOC(all, count * pair.experts));
    Status status = tensor_files_read(&peft->stored, pair.up, 0, count * pair.experts, all);
    for (size_t i = 0; i < count; i++)
        up[i] = all[i * pair.experts + matrix->stacking.expert];
    free(all);
    return status;
}

Status peft_read_factors(const Peft *peft, const Tensor *matrix, Factors *factors) {
    Pair pair = find_factors(peft, matrix);
    if (!pair.down)
        return OK;
    size_t down_count = (size_t)pair.rank * matrix->columns;
    Lora rule = {.stabilised = peft->stabilised};
    TRY(factors_create(factors, matrix, pair.rank, lora_scale(&rule, peft_size(peft, matrix))));
    TRY(tensor_files_read(&peft->stored, pair.down, matrix->stacking.expert * down_count,
                          down_count, factors->down));
    return read_interleaved(peft, pair, matrix, factors->up);
}
