/* Which matrices get adapters, and of what size, by PEFT's rules. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/log.h"
#include "engine/model/family.h"
#include "engine/weights/peft.h"

#define MODULES_FLAG "--lora_target_modules"
#define PARAMETERS_FLAG "--lora_target_parameters"

enum { DEFAULT_RANK = 16, DEFAULT_ALPHA = 32 }; /* TRL's */

/* PEFT's for each family that it has any for, and their like in the others. */
static const char *const default_modules[] = {"q_proj", "v_proj", "c_attn", "query_key_value",
                                              "qkv_proj"};

/* In these families routers and experts were linear modules once, and PEFT still takes them by the
 * names that they had. Gates and values were apart, so together they get twice the rank. */
typedef struct {
    const char *model_type, *gates, *values, *out;
} FormerNames;

static const FormerNames former_names[] = {{"mixtral", "w1", "w3", "w2"},
                                           {"olmoe", "gate_proj", "up_proj", "down_proj"},
                                           {"qwen3_moe", "gate_proj", "up_proj", "down_proj"}};

static const FormerNames *former_names_of(const Model *model) {
    for (size_t i = 0; i < COUNT_OF(former_names); i++)
        if (strcmp(former_names[i].model_type, model->config.family->model_type) == 0)
            return &former_names[i];
    return NULL;
}

/* How a target names a matrix. Only an expert's gates and values can be named by half. */
enum { AS_GATES = 1, AS_VALUES = 2, AS_WHOLE = AS_GATES | AS_VALUES, AS_PARAMETER = 4 };

typedef struct {
    const Model *model;
    const FormerNames *former;
    unsigned char *named; /* [tensors] */
} Selection;

typedef struct {
    const char *text;
    bool all_linear, parameter;
    pcre2_code *expression; /* optional */
    pcre2_match_data *offsets;
} Target;

static bool matches(const Target *target, Str name) {
    if (target->expression)
        return pcre2_match(target->expression, (PCRE2_SPTR)name.bytes, name.length, 0, 0,
                           target->offsets, NULL) >= 0;
    return target->all_linear || peft_key_matches(target->text, name);
}

static bool matches_former(const Target *target, const char *stack, const char *former) {
    char name[TENSOR_NAME_SIZE + 16];
    snprintf(name, sizeof name, "%.*s.%s", module_length(stack), stack, former);
    return matches(target, str_from(name));
}

static bool is_table(const Model *model, const Tensor *matrix) {
    return model->segments[matrix->extent.segment].row > 0;
}

static bool holds_gates_and_values(const Tensor *matrix) {
    return outer_matrix(matrix) != NULL;
}

static int how_named(const Selection *selection, const Target *target, const Tensor *matrix) {
    const FormerNames *former = selection->former;
    ParameterName name = parameter_name(matrix);
    if (target->parameter)
        return matrix->bare && matches(target, str_from(name.text)) ? AS_PARAMETER : 0;
    if ((matrix->bare && !former) || (target->all_linear && is_table(selection->model, matrix)))
        return 0;
    if (!matrix->stacking.experts)
        return matches(target, (Str){name.text, module_length(name.text)}) ? AS_WHOLE : 0;
    if (!holds_gates_and_values(matrix))
        return matches_former(target, name.text, former->out) ? AS_WHOLE : 0;
    return (matches_former(target, name.text, former->gates) ? AS_GATES : 0) |
           (matches_former(target, name.text, former->values) ? AS_VALUES : 0);
}

/* Gives the number of matrices that it names. */
static int select_target(Selection *selection, const Target *target) {
    const Model *model = selection->model;
    int count = 0;
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        int how = tensor->kind == TENSOR_MATRIX ? how_named(selection, target, tensor) : 0;
        selection->named[i] |= how;
        count += how != 0;
    }
    return count;
}

static Status select_expression(Selection *selection, const char *text) {
    int error;
    PCRE2_SIZE offset;
    Target target = {.expression =
                         pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                                       PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &offset, NULL)};
    if (!target.expression) {
        char reason[160];
        pcre2_get_error_message(error, (PCRE2_UCHAR *)reason, sizeof reason);
        return FAIL(ERR_USAGE, MODULES_FLAG " is neither a name nor a regular expression: %s",
                    reason);
    }
    Status status = OK;
    if ((target.offsets = pcre2_match_data_create(1, NULL)))
        select_target(selection, &target);
    else
        status = FAIL(ERR_SYSTEM, "out of memory for " MODULES_FLAG);
    pcre2_match_data_free(target.offsets);
    pcre2_code_free(target.expression);
    return status;
}

/* As in PEFT, a name that the model lacks is no error, since one list may serve several models. */
static void select_names(Selection *selection, PeftNames names, bool parameter) {
    for (int i = 0; i < names.count; i++)
        for (Str part = {names.items[i], 0}; lora_next_pattern(&part);) {
            char name[TENSOR_NAME_SIZE];
            snprintf(name, sizeof name, "%.*s", (int)part.length, part.bytes);
            Target target = {name, !parameter && strcasecmp(name, "all-linear") == 0,
                             .parameter = parameter};
            if (select_target(selection, &target) == 0)
                log_warning("%s: nothing in this %s model is named %s",
                            parameter ? PARAMETERS_FLAG : MODULES_FLAG,
                            selection->model->config.family->model_type, name);
        }
}

static Status select_all(Selection *selection, const PeftSettings *settings) {
    PeftNames modules = settings->modules;
    for (size_t i = 0; i < COUNT_OF(default_modules); i++)
        if (modules.count == 0 && settings->parameters.count == 0)
            select_target(selection, &(Target){.text = default_modules[i]});
    select_names(selection, settings->parameters, true);
    if (modules.count == 1 && strpbrk(modules.items[0], "*+?|([\\^$"))
        return select_expression(selection, modules.items[0]);
    select_names(selection, modules, false);
    return OK;
}

/* PEFT would adapt a tied head too, which is none of the model's tensors. */
static bool names_tied_head(PeftNames modules) {
    for (int i = 0; i < modules.count; i++)
        for (Str part = {modules.items[i], 0}; lora_next_pattern(&part);)
            if (str_equal(part, str_from("lm_head")))
                return true;
    return false;
}

static Status refuse_table(const char *name) {
    return FAIL(ERR_USAGE,
                MODULES_FLAG ": embeddings and the head take no adapter; leave out %.*s, or train "
                             "them whole with --lora_dim in place of --lora_r",
                module_length(name), name);
}

static Status refuse_empty(const Model *model) {
    Text names = {0};
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->kind == TENSOR_MATRIX && t->layer == 0 && !t->bare)
            text_printf(&names, "%.*s, ", module_length(t->name), t->name);
    status_set_message(MODULES_FLAG " names no linear layer; pass all-linear, or the ends of names "
                                    "such as %sand so on for each block",
                       text_str(&names).bytes);
    text_free(&names);
    return ERR_USAGE;
}

static Status size_selected(const Selection *selection, AdapterSize usual, AdapterSize *sizes) {
    const Model *model = selection->model;
    bool any = false;
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *matrix = &model->tensors[i];
        int as_module = selection->named[i] & AS_WHOLE;
        if (!selection->named[i])
            continue;
        if (is_table(model, matrix))
            return refuse_table(matrix->name);
        if (as_module && as_module != AS_WHOLE)
            return FAIL(ERR_USAGE,
                        MODULES_FLAG ": an expert's %s and %s are one matrix; name both or neither",
                        selection->former->gates, selection->former->values);
        int halves = as_module && holds_gates_and_values(matrix) ? 2 : 1;
        sizes[i] = (AdapterSize){halves * usual.rank, halves * usual.alpha};
        any = true;
    }
    return any ? OK : refuse_empty(model);
}

static Status size_targets(const PeftSettings *settings, const Model *model, AdapterSize usual,
                           AdapterSize *sizes) {
    Selection selection = {model, .former = former_names_of(model)};
    if (model->head == HEAD_TOKENS && names_tied_head(settings->modules))
        return refuse_table(HEAD_TENSOR);
    TRY(ALLOC(selection.named, model->tensor_count));
    Status status = select_all(&selection, settings);
    if (status == OK)
        status = size_selected(&selection, usual, sizes);
    free(selection.named);
    return status;
}

static Status refuse_change(const Peft *kept, const char *flag, const char *has) {
    return FAIL(ERR_USAGE,
                "training goes on from %s, which has %s; pass --use_peft without %s, or for a new "
                "adapter start from the merged model%s",
                kept->stored.files->path, has, flag,
                kept->stored.marks.base_bits ? ", without quantizing that"
                                             : " (to quantize that, export it first)");
}

static Status size_kept(const PeftSettings *settings, const Peft *kept, const Model *model,
                        AdapterSize *sizes) {
    bool targeted = settings->modules.count > 0 || settings->parameters.count > 0;
    char has[64];
    snprintf(has, sizeof has, "a rank of %d and an alpha of %g", kept->rank, kept->alpha);
    if (settings->rank && settings->rank != kept->rank)
        return refuse_change(kept, "--lora_r", has);
    if (settings->alpha && settings->alpha != kept->alpha)
        return refuse_change(kept, "--lora_alpha", has);
    if (settings->stabilised && !kept->stabilised)
        return refuse_change(kept, "--use_rslora", "the plain scale");
    if (targeted)
        TRY(size_targets(settings, model, (AdapterSize){kept->rank, kept->alpha}, sizes));
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        AdapterSize size = tensor->kind == TENSOR_MATRIX ? peft_size(kept, tensor) : sizes[i];
        if (targeted && (size.rank > 0) != (sizes[i].rank > 0))
            return refuse_change(kept, MODULES_FLAG, "other targets");
        sizes[i] = size;
    }
    return OK;
}

Status peft_choose_lora(const PeftSettings *settings, const Peft *kept, const Model *model,
                        AdapterSize *sizes, Lora *lora) {
    AdapterSize usual = kept ? (AdapterSize){kept->rank, kept->alpha}
                             : (AdapterSize){settings->rank ? settings->rank : DEFAULT_RANK,
                                             settings->alpha ? settings->alpha : DEFAULT_ALPHA};
    *lora = (Lora){usual.rank,
                   .only = true,
                   sizes,
                   usual.alpha,
                   kept ? kept->stabilised : settings->stabilised,
                   settings->dropout};
    TRY(kept ? size_kept(settings, kept, model, sizes)
             : size_targets(settings, model, usual, sizes));
    for (int i = 0; i < model->tensor_count && lora->dropout > 0; i++)
        if (sizes[i].rank > 0 && model->tensors[i].bare)
            return FAIL(ERR_USAGE, "as in PEFT, the adapters of routers and experts take no "
                                   "dropout; leave out --lora_dropout, or those targets");
    return OK;
}
