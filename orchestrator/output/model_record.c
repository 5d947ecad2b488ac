#include "orchestrator/output/model_record.h"

#include <inttypes.h>

static void describe_lora(const ModelFolder *source, const Engine *engine, Text *json) {
    const Model *model = engine_model(engine);
    float usual = model->factors->scale;
    int others = 0;
    text_printf(json,
                ", \"base_digest\": \"%016" PRIx64 "\", \"lora_scale\": ", source->weights.digest);
    json_write_number(json, usual);
    for (const Tensor *t = model->factors; t < model->factors + model->factor_count; t++)
        if (t->kind == TENSOR_DOWN && t->scale != usual) {
            text_printf(json, "%s\"%s\": ", others++ ? ", " : ", \"other_lora_scales\": {",
                        model->tensors[t->matrix].name);
            json_write_number(json, t->scale);
        }
    text_printf(json, "%s", others ? "}" : "");
    if (engine_options(engine)->bits)
        text_printf(json, ", \"base_bits\": %d", engine_options(engine)->bits);
    if (model->end_row)
        text_printf(json, ", \"end_token\": %d", model_head(model)->end_token);
    if (engine_keeps_adapter(engine_options(engine)))
        text_printf(json, ", \"replaces_adapter\": true");
    if (source->checkpoint.state)
        text_printf(json, ", \"began_from_checkpoint\": true");
}

static void describe_special_tokens(const ModelFolder *model, Text *json) {
    const CheckpointModel *checkpoint = &model->checkpoint;
    const char *added[] = {checkpoint->eot_token,
                           model->options->add_eot_token ? model->options->eot_token : NULL};
    const cJSON *token;
    int count = 0;
    text_printf(json, ", \"special_tokens\": [");
    cJSON_ArrayForEach(token, checkpoint->special_tokens) {
        text_printf(json, "%s", count++ ? ", " : "");
        json_write_value(json, token);
    }
    for (size_t i = 0; i < COUNT_OF(added); i++)
        if (added[i]) {
            text_printf(json, "%s", count++ ? ", " : "");
            json_write_string(json, str_from(added[i]));
        }
    text_printf(json, "]");
}

Status model_record_write(const ModelFolder *model, const Engine *engine, Text *json) {
    cJSON *templates;
    text_printf(json, "\"start\": ");
    json_write_string(json, str_from(model->origin.text));
    if (engine_model(engine)->factor_count > 0)
        describe_lora(model, engine, json);
    if (engine_model(engine)->head == HEAD_SCALAR)
        text_printf(json, ", \"pad_token_id\": %d, \"score_position\": \"%s\"", model->encoder.pad,
                    model_folder_score_position(model));
    describe_special_tokens(model, json);
    text_printf(json, ",\n      \"chat_templates\": ");
    Status status = tokenizer_chat_templates(model->encoder.tokenizer, &templates);
    if (status == OK)
        json_write_value(json, templates);
    cJSON_Delete(templates);
    return status;
}
