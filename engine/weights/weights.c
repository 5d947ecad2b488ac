#include "engine/weights/weights.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engine/model/family.h"
#include "engine/weights/formats/safetensors.h"
#include "engine/weights/formats/torch.h"
#include "engine/weights/labels.h"
#include "engine/weights/towers.h"

bool weights_present(const char *folder) {
    return format_present(&safetensors_format, folder) || format_present(&torch_format, folder);
}

static Status open_files(TensorFiles *files, const char *folder) {
    bool safe = format_present(&safetensors_format, folder);
    return format_open(safe ? &safetensors_format : &torch_format, files, folder);
}

static const StoredTensor *find_either(const TensorFiles *files, const char *name,
                                       const char *other) {
    const StoredTensor *stored = tensor_files_find(files, name);
    return stored ? stored : tensor_files_find(files, other);
}

/* GPT-NeoX's has another name, except in files of the newest transformers. */
static const StoredTensor *find_head(const TensorFiles *files, const Model *model) {
    const char *former = model->config.family->names->former_head;
    return find_either(files, HEAD_TENSOR, former ? former : "embed_out.weight");
}

static const StoredTensor *find_score(const TensorFiles *files) {
    return find_either(files, SCORE_TENSOR, UPSTREAM_SCORE_TENSOR);
}

static bool holds_score(const WeightSource *source) {
    return find_score(&source->stored) || peft_replacement(&source->adapter, SCORE_TENSOR) ||
           masters_have_score(&source->masters);
}

static const StoredTensor *find_named(const TensorFiles *files, const Model *model,
                                      const char *name) {
    const TensorNames *names = model->config.family->names;
    const char *wrapper = names->wrapper;
    /* A bare backbone lacks the wrapper's first part, and DeepSpeed-Chat once misspelt its own. */
    const char *others[] = {strchr(wrapper, '.') + 1, UPSTREAM_WRAPPER, "rwtranrsformer.",
                            names->former_wrapper};
    const StoredTensor *stored = tensor_files_find(files, name);
    bool wrapped = strncmp(name, wrapper, strlen(wrapper)) == 0;
    for (size_t i = 0; i < COUNT_OF(others) && others[i] && wrapped && !stored; i++) {
        char other[TENSOR_NAME_SIZE + 32];
        snprintf(other, sizeof other, "%s%s", others[i], name + strlen(wrapper));
        stored = tensor_files_find(files, other);
    }
    return stored;
}

static Found find_as(const TensorFiles *files, const Model *model, const Tensor *tensor,
                     Naming naming) {
    Found found = {files, .form = file_form(model, tensor, naming)};
    for (int i = 0; i < found.form.parts; i++)
        found.parts[i] = find_named(files, model, found.form.names[i]);
    if (found_is_transposed(tensor, &found)) {
        found.form.shape.sizes[found.form.shape.rank - 2] = tensor->rows;
        found.form.shape.sizes[found.form.shape.rank - 1] = tensor->columns;
    }
    return found;
}

static Found find_in_base(const WeightSource *source, const Model *model, const Tensor *tensor) {
    const TensorFiles *files = &source->stored;
    Found found = find_as(files, model, tensor, AS_PUBLISHED);
    if (found.parts[0])
        return found;
    Found in_memory = find_as(files, model, tensor, AS_IN_MEMORY);
    if (in_memory.parts[0])
        return in_memory;
    /* Of two tied tensors, a file may keep either. */
    Table head = model->config.tied ? model->tokens : model->vocabulary;
    if (head.rows > 0 && tensor->extent.segment == head.segment)
        found.parts[0] = find_head(files, model);
    if (tensor->kind == TENSOR_SCORE)
        found.parts[0] = find_score(files);
    return found;
}

Found weights_find(const WeightSource *source, const Model *model, const Tensor *tensor) {
    const StoredTensor *own = peft_replacement(&source->adapter, parameter_name(tensor).text);
    bool is_head = model->vocabulary.rows > 0 && !model->config.tied &&
                   tensor->extent.segment == model->vocabulary.segment;
    const StoredTensor *renamed = is_head ? peft_replacement(&source->adapter, HEAD_TENSOR) : NULL;
    Found trained = masters_find(&source->masters, model, tensor);
    if (trained.parts[0])
        return trained;
    own = own ? own : renamed;
    return own ? (Found){&source->adapter.stored, file_form(model, tensor, AS_IN_MEMORY), {own}}
               : find_in_base(source, model, tensor);
}

static Status check_part(const StoredTensor *stored, const Tensor *tensor, Shape shape) {
    if (!shape_equal(stored->shape, shape))
        return FAIL(ERR_INPUT, "tensor %s has shape %s, but %s needs %s", stored->name,
                    shape_text(stored->shape).text,
                    tensor->kind == TENSOR_SCORE ? "a head with one score" : "config.json",
                    shape_text(shape).text);
    if (stored->type == TYPE_COUNT)
        return FAIL(ERR_INPUT, "tensor %s has type %s; only F32, BF16 and F16 are read",
                    stored->name, stored->type_name);
    return OK;
}

static Status check_tensor(const WeightSource *source, const Model *model, const Tensor *tensor) {
    Found found = weights_find(source, model, tensor);
    Shape shape = found.form.shape;
    if (tensor_has_token_rows(model, tensor)) /* a run may have grown its tables */
        shape.sizes[0] = clamp(found_is_master(source, &found) ? found.parts[0]->shape.sizes[0] : 0,
                               tensor->rows - model->config.added_rows, tensor->rows);
    if (!found.parts[0] && tensor->kind == TENSOR_SCORE)
        return source->initialisation.new_score != NEW_SCORE_REFUSED
                   ? OK
                   : FAIL(ERR_INPUT,
                          "tensor %s is missing, so this is not a reward model; "
                          "`quartet reward` trains one",
                          tensor->name);
    for (int i = 0; i < found.form.parts; i++) {
        if (!found.parts[i])
            return FAIL(ERR_INPUT, "tensor %s is missing; the weights do not match config.json",
                        found.form.names[i]);
        TRY(check_part(found.parts[i], tensor, shape));
    }
    return OK;
}

/* A head that this role does without, or a buffer that older files keep and transformers ignores.
 */
static bool may_go_unused(const char *name) {
    static const char *const endings[] = {
        "lm_head.weight", "embed_out.weight",     ".attn.bias",   ".attention.bias",
        ".masked_bias",   ".rotary_emb.inv_freq", ".position_ids"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (str_ends_with(str_from(name), str_from(endings[i])))
            return true;
    return false;
}

/* Files may keep the modules that would make the keys and values of a block that borrows them. */
static bool is_for_borrowed_kv(const ModelConfig *config, const char *name) {
    for (int layer = 0; layer < config->layers; layer++) {
        const BlockConfig *block = &config->blocks[layer];
        const char *modules[] = {block->mixing.in[1], block->mixing.in[2],
                                 block->attention.key_norm};
        for (size_t i = 0; i < COUNT_OF(modules) && block->attention.kv == KV_BORROWED; i++) {
            char ending[TENSOR_NAME_SIZE];
            snprintf(ending, sizeof ending, "%s.%d.%s.weight", config->family->names->blocks, layer,
                     modules[i]);
            if (str_ends_with(str_from(name), str_from(ending)))
                return true;
        }
    }
    return false;
}

/* A file may keep both of two tied tensors, but then they must be one. Their starts tell. */
static Status check_tied(const WeightSource *source, const Model *model) {
    enum { COMPARED = 1024 };
    Found table = weights_find(source, model, &model->tensors[0]);
    assert(table.parts[0]); /* it has been checked */
    if (found_is_master(source, &table))
        return OK;
    Found head = {&source->adapter.stored,
                  .parts = {peft_replacement(&source->adapter, HEAD_TENSOR)}};
    if (!head.parts[0] && table.files != &source->stored && !source->adapter.keeps_tie)
        return FAIL(ERR_INPUT,
                    "its adapter replaces the embedding and not the head that is tied to it; merge "
                    "it with PEFT's merge_and_unload(), and set \"tie_word_embeddings\" to false");
    if (!head.parts[0] && table.files == &source->stored)
        head = (Found){&source->stored, .parts = {find_head(&source->stored, model)}};
    if (!head.parts[0] || !shape_equal(head.parts[0]->shape, table.parts[0]->shape) ||
        head.parts[0]->type == TYPE_COUNT)
        return OK;
    float table_start[COMPARED], head_start[COMPARED];
    size_t count = MIN(COMPARED, shape_bytes(head.parts[0]->shape, TYPE_F32) / sizeof(float));
    TRY(tensor_files_read(table.files, table.parts[0], 0, count, table_start));
    TRY(tensor_files_read(head.files, head.parts[0], 0, count, head_start));
    for (size_t i = 0; i < count; i++)
        if (table_start[i] != head_start[i])
            return FAIL(ERR_INPUT,
                        "%s differs from the embedding that config.json ties it to; set "
                        "\"tie_word_embeddings\" to false %s",
                        head.parts[0]->name,
                        head.files == &source->stored
                            ? "there"
                            : "in a copy of the base, and name that in " PEFT_CONFIG);
    return OK;
}

static Status check_all_used(const WeightSource *source, const char *folder, const Model *model) {
    const TensorFiles *files = &source->stored;
    const char *example = NULL;
    int unused = 0;
    bool *used;
    TRY(ALLOC(used, files->count));
    for (int i = 0; i < model->tensor_count; i++) {
        Found found = find_in_base(source, model, &model->tensors[i]);
        for (int part = 0; part < found.form.parts && found.parts[part]; part++)
            used[found.parts[part] - files->tensors] = true;
    }
    for (size_t i = 0; i < files->count; i++)
        if (!used[i] && !may_go_unused(files->tensors[i].name) &&
            !is_for_borrowed_kv(&model->config, files->tensors[i].name) &&
            !is_in_tower(model->config.family->names, &files->tensors[i]) && unused++ == 0)
            example = files->tensors[i].name;
    free(used);
    if (unused > 0)
        return FAIL(ERR_INPUT,
                    "%s: config.json has no place for %d of the tensors, such as %s; use the "
                    "config that belongs to these weights, or save the model without them",
                    folder, unused, example);
    return OK;
}

static Status check_tensors(const WeightSource *source, const char *folder, const Model *model) {
    Status status = OK;
    if (model->head == HEAD_TOKENS && holds_score(source))
        return FAIL(ERR_INPUT,
                    "%s has a score head, so it is a reward model or a critic, and a "
                    "language model is needed here",
                    source->masters.options.file ? source->masters.options.file : folder);
    for (int i = 0; i < model->tensor_count && status == OK; i++)
        status = check_tensor(source, model, &model->tensors[i]);
    if (status == OK && model->head == HEAD_TOKENS && model->config.tied)
        status = check_tied(source, model);
    TRY(AT(status, "%s", folder));
    TRY(peft_check(&source->adapter, model));
    TRY(masters_check(&source->masters, model));
    return check_all_used(source, folder, model);
}

/* Of a classifier's head, one row is the score. A critic's own head need not be such a row, since
 * the flag may be meant for the reward model beside it. */
static Status choose_label(WeightSource *source, const char *folder) {
    const char *wanted = source->initialisation.reward_class;
    const StoredTensor *own = peft_replacement(&source->adapter, SCORE_TENSOR);
    const StoredTensor *head = own ? own : find_score(&source->stored);
    int labels = 0, label;
    if (masters_have_score(&source->masters))
        return OK;
    if (head && head->shape.rank == 2 && head->type != TYPE_COUNT)
        labels = (int)MIN(head->shape.sizes[0], INT_MAX);
    if (labels <= 1 && source->initialisation.new_score == NEW_SCORE_ZERO)
        return OK;
    if (labels == 0)
        return wanted && !head ? FAIL(ERR_INPUT, "it is no classifier; leave --reward_class out")
                               : OK;
    TRY(labels_choose(folder, labels, wanted, &label));
    tensor_files_keep_row(own ? &source->adapter.stored : &source->stored, head, label);
    peft_keep_label(&source->adapter, labels, label);
    return OK;
}

static Status add_starts(const TensorFiles *files, uint64_t *hash) {
    float start[64];
    for (const StoredTensor *t = files->tensors; t && t < files->tensors + files->count; t++) {
        size_t elements =
            t->type == TYPE_COUNT ? 0 : shape_bytes(t->shape, TYPE_F32) / sizeof(float);
        size_t count = MIN(COUNT_OF(start), elements);
        TRY(tensor_files_read(files, t, 0, count, start));
        *hash = random_hash(*hash + elements, start, count * sizeof *start);
    }
    return OK;
}

static Status join_quantized(TensorFiles *files, const char *folder, SavedQuantization saved) {
    if (saved.present && files->count > 0 && !format_present(&safetensors_format, folder))
        return FAIL(ERR_INPUT,
                    "%s: quantized weights are read only from safetensors; save the model again "
                    "with transformers",
                    folder);
    return saved.present ? coded_tensors_join(files, saved.fp8_block) : OK;
}

/* A matrix that a checkpoint's run trained whole is off its quantized values. */
static int marked_bits(const WeightSource *source, const Model *model) {
    const Tensor *matrix = &model->tensors[model->blocks->out.first_tensor];
    int run = source->masters.options.base_bits, adapter = source->adapter.stored.marks.base_bits;
    if (masters_find(&source->masters, model, matrix).parts[0])
        return run;
    return run ? run : adapter ? adapter : source->stored.marks.base_bits;
}

Status weights_open(WeightSource *source, const char *folder, const char *adapter,
                    const Model *model, Initialisation initialisation) {
    *source = (WeightSource){.initialisation = initialisation};
    if (adapter)
        TRY(peft_open(&source->adapter, adapter));
    TRY(masters_open(&source->masters, initialisation.checkpoint));
    if (weights_present(folder) || initialisation.checkpoint.file) {
        if (weights_present(folder))
            TRY(open_files(&source->stored, folder));
        TRY(join_quantized(&source->stored, folder, model->config.saved));
        source->base_bits = marked_bits(source, model);
        Status status = model->head == HEAD_SCALAR ? choose_label(source, folder) : OK;
        TRY(AT(status, "%s", adapter ? adapter : folder));
        return check_tensors(source, folder, model);
    }
    if (!initialisation.random_init || adapter)
        return FAIL(ERR_INPUT, "%s has no model.safetensors or pytorch_model.bin%s", folder,
                    adapter ? "" : "; to start from random weights, pass --random_init");
    if (initialisation.new_score == NEW_SCORE_REFUSED)
        source->initialisation.new_score = NEW_SCORE_RANDOM;
    return OK;
}

void weights_close(WeightSource *source) {
    masters_close(&source->masters);
    tensor_files_close(&source->stored);
    peft_close(&source->adapter);
}

void weights_keep_towers(WeightSource *source, const Model *model) {
    if (tower_tensor_count(model->config.family->names, &source->stored) == 0)
        tensor_files_close(&source->stored);
    masters_close(&source->masters);
    peft_close(&source->adapter);
}

Status weights_survey(const char *folder, WeightSurvey *survey) {
    TensorFiles files = {0};
    *survey = (WeightSurvey){.present = weights_present(folder)};
    Status status = survey->present ? open_files(&files, folder) : OK;
    survey->has_score = status == OK && find_score(&files);
    survey->marks = files.marks;
    if (status == OK)
        status = add_starts(&files, &survey->digest);
    tensor_files_close(&files);
    return status;
}

Status weights_survey_adapter(const char *folder, bool tied, WeightSurvey *survey) {
    Peft peft = {0};
    Status status = peft_open(&peft, folder);
    *survey = (WeightSurvey){true, status == OK && peft_replacement(&peft, SCORE_TENSOR),
                             .marks = peft.stored.marks};
    const char *obstacle = peft_obstacle(&peft, tied);
    snprintf(survey->obstacle, sizeof survey->obstacle, "%s", obstacle ? obstacle : "");
    peft_close(&peft);
    return status;
}

Naming weights_naming(const WeightSource *source, const Model *model) {
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->stacking.experts && !find_as(&source->stored, model, t, AS_PUBLISHED).parts[0])
            return source->stored.count > 0 ? AS_IN_MEMORY : AS_PUBLISHED;
    return AS_PUBLISHED;
}

DataType weights_type(const WeightSource *source, const Model *model) {
    const Tensor *matrix = &model->tensors[model->blocks->out.first_tensor];
    const StoredTensor *stored = find_in_base(source, model, matrix).parts[0];
    return stored && stored->type != TYPE_COUNT ? stored->type : TYPE_F32;
}

bool weights_have_score(const WeightSource *source, const Model *model) {
    return model->head == HEAD_SCALAR &&
           (holds_score(source) || source->initialisation.new_score != NEW_SCORE_ZERO);
}

Status weights_fingerprint(const WeightSource *source, uint64_t *hash) {
    bool drawn = source->stored.count == 0 && source->masters.stored.count == 0;
    *hash = drawn ? random_mix(source->initialisation.seed) : 0;
    TRY(add_starts(&source->masters.stored, hash));
    TRY(add_starts(&source->stored, hash));
    return add_starts(&source->adapter.stored, hash);
}
