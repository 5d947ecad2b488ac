/* What LoRA has trained, as an adapter that PEFT loads. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "engine/model/family.h"
#include "engine/weights/peft.h"

/* PEFT wraps an adapted module, so its bias lies one level deeper. */
static bool is_adapted_bias(const Model *model, const Tensor *tensor) {
    char matrix[sizeof tensor->name + 8];
    snprintf(matrix, sizeof matrix, "%.*s.weight", module_length(tensor->name), tensor->name);
    return tensor->kind == TENSOR_BIAS && model_tensor(model, matrix)->factors;
}

/* Under the module of `name`, then `middle`, then `ending`. */
static Export export_of(const Tensor *tensor, const char *name, const char *middle,
                        const char *ending) {
    Export export = {.tensor = tensor, VIEW_WEIGHTS, .merged = true};
    snprintf(export.name, sizeof export.name, PEFT_WRAPPER "%.*s%s%s", module_length(name), name,
             middle, ending);
    return export;
}

/* A trained table that must be saved as lm_head too, or NULL. PEFT unties a head from it; and
 * transformers has renamed GPT-NeoX's. */
static const Tensor *second_head(const Model *model) {
    const Tensor *head = model_head(model);
    bool trained = model->head == HEAD_TOKENS && !model->lora.only;
    return trained && strcmp(head->name, HEAD_TENSOR) != 0 ? head : NULL;
}

/* A table that is trained is saved whole, with the end row in it. */
static bool saves_end_row_alone(const Model *model) {
    return model->end_row && model->lora.only;
}

/* PEFT gives a tied head the rows of the embedding. */
static const char *end_row_table(const Model *model) {
    return model->config.tied ? model->tensors[0].name : HEAD_TENSOR;
}

/* The head's table, cut down to that row. */
static Tensor end_row_of_table(const Model *model) {
    Tensor row = *model_head(model);
    row.extent = (Extent){row.extent.segment, (size_t)row.end_token * row.columns, row.columns};
    row.rows = 1;
    row.end_token = 0;
    return row;
}

/* Appends the modules whose matrices are adapted, or else those that are trained themselves. */
static void list_modules(Text *json, const Model *model, bool adapted) {
    const char *comma = "";
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->kind != TENSOR_BIAS &&
            (adapted ? t->factors && !t->bare : !tensor_is_frozen(model, t))) {
            text_printf(json, "%s\n    \"%.*s\"", comma, module_length(t->name), t->name);
            comma = ",";
        }
    if (!adapted && second_head(model))
        text_printf(json, ",\n    \"lm_head\"");
}

static void list_parameters(Text *json, const Model *model) {
    int count = 0;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->factors && t->bare && t->stacking.expert == 0)
            text_printf(json, "%s\n    \"%s\"", count++ ? "," : ",\n  \"target_parameters\": [",
                        parameter_name(t).text);
    if (count > 0)
        text_printf(json, "\n  ]");
}

/* The ranks, or else the alphas, that are not the usual one. */
static void list_pattern(Text *json, const Model *model, bool of_ranks) {
    const Lora *lora = &model->lora;
    const char *comma = "";
    text_printf(json, ",\n  \"%s_pattern\": {", of_ranks ? "rank" : "alpha");
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *t = &model->tensors[i];
        double value = of_ranks ? lora->sizes[i].rank : lora->sizes[i].alpha;
        if (!t->factors || t->stacking.expert > 0 || value == (of_ranks ? lora->rank : lora->alpha))
            continue;
        ParameterName name = parameter_name(t);
        text_printf(json, "%s\n    \"%.*s\": %.17g", comma,
                    t->bare ? (int)strlen(name.text) : module_length(name.text), name.text, value);
        comma = ",";
    }
    text_printf(json, "}");
}

static Status save_config(const Model *model, const PeftBase *base, const char *folder) {
    Text json = {0};
    text_printf(&json, "{\n  \"base_model_name_or_path\": ");
    json_write_string(&json, str_from(base->name.text));
    if (base->revision.text[0]) {
        text_printf(&json, ",\n  \"revision\": ");
        json_write_string(&json, str_from(base->revision.text));
    }
    text_printf(&json,
                ",\n  \"peft_type\": \"LORA\",\n  \"task_type\": \"%s\",\n  \"r\": %d,\n"
                "  \"lora_alpha\": %.17g,\n  \"lora_dropout\": %s,\n  \"fan_in_fan_out\": %s,\n"
                "  \"bias\": \"%s\",\n  \"inference_mode\": true,\n  \"target_modules\": [",
                model->head == HEAD_TOKENS ? "CAUSAL_LM" : "SEQ_CLS", model->lora.rank,
                model->lora.sizes ? model->lora.alpha : 1, decimal(model->lora.dropout).text,
                model->config.family->names->transposed ? "true" : "false",
                model->lora.only ? "none" : "lora_only");
    list_modules(&json, model, true);
    text_printf(&json, "\n  ],\n  \"modules_to_save\": [");
    list_modules(&json, model, false);
    text_printf(&json, "\n  ]");
    list_parameters(&json, model);
    if (model->lora.sizes) {
        list_pattern(&json, model, true);
        list_pattern(&json, model, false);
        text_printf(&json, ",\n  \"use_rslora\": %s", model->lora.stabilised ? "true" : "false");
    }
    if (saves_end_row_alone(model))
        text_printf(&json, ",\n  \"trainable_token_indices\": {\"%.*s\": [%d]}",
                    module_length(end_row_table(model)), end_row_table(model),
                    model_head(model)->end_token);
    text_printf(&json, "\n}\n");
    Status status = text_status(&json);
    if (status == OK)
        status = file_write(folder, PEFT_CONFIG, text_str(&json));
    text_free(&json);
    return status;
}

/* Both factors of all the experts, for the first one's matrix. */
static void add_stacked_factors(Export *exports, int *count, const Tensor *matrix) {
    static const char *const endings[] = {".lora_A.weight", ".lora_B.weight"};
    const Tensor *outer = outer_matrix(matrix);
    for (int i = 0; i < 2; i++) {
        exports[*count] = export_of(&matrix->factors[i], parameter_name(matrix).text,
                                    outer && outer->factors ? ".base_layer" : "", endings[i]);
        exports[(*count)++].stacked = true;
    }
}

Status peft_save(const Model *model, Store *store, const PeftBase *base, Destination destination) {
    Export *exports;
    Tensor row = end_row_of_table(model);
    int count = 0;
    TRY(ALLOC(exports, model->tensor_count + model->factor_count + 1));
    for (const Tensor *t = NULL; (t = model_next_trained(model, t));)
        if (t != model->end_row && !t->stacking.experts)
            exports[count++] = export_of(t, t->name, is_adapted_bias(model, t) ? ".base_layer" : "",
                                         t->name + module_length(t->name));
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->factors && t->stacking.experts && t->stacking.expert == 0)
            add_stacked_factors(exports, &count, t);
    if (saves_end_row_alone(model))
        exports[count++] = export_of(&row, end_row_table(model), PEFT_ROWS, "");
    if (second_head(model))
        exports[count++] = export_of(second_head(model), HEAD_TENSOR, "", ".weight");
    destination.file = PEFT_WEIGHTS;
    destination.base_digest = destination.folder ? base->digest : 0;
    Status status = exports_write(model, store, exports, count, destination);
    free(exports);
    return status == OK && destination.folder ? save_config(model, base, destination.folder)
                                              : status;
}
