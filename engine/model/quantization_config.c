#include "engine/model/quantization_config.h"

#include <string.h>

#include "base/json.h"

#define WAY_OUT                                                                                    \
    "; bitsandbytes, FP8 and MXFP4 are, or pass --load_in_4bit with the model that this one was "  \
    "quantized from"

static bool is(const cJSON *object, const char *key, const char *text) {
    const char *value = cJSON_GetStringValue(json_member(object, key));
    return value && strcmp(value, text) == 0;
}

static Status read_block(const cJSON *object, const char *key, int block[2]) {
    const cJSON *sizes = json_member(object, key);
    for (int i = 0; i < 2 && sizes; i++) {
        const cJSON *size = cJSON_GetArrayItem(sizes, i);
        if (cJSON_GetArraySize(sizes) != 2 || !cJSON_IsNumber(size) || size->valueint < 1)
            return FAIL(ERR_INPUT, "\"%s\" must be two sizes", key);
        block[i] = size->valueint;
    }
    return OK;
}

static Status read_compressed_tensors(const cJSON *json, SavedQuantization *saved) {
    static const char *const refused[] = {"sparsity_config", "transform_config"};
    const char *format = "";
    const cJSON *group;
    TRY(json_get_string(json, "format", &format));
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (cJSON_GetArraySize(json_member(json, refused[i])) > 0)
            return FAIL(ERR_INPUT, "compressed-tensors with \"%s\" is not supported", refused[i]);
    cJSON_ArrayForEach(group, json_member(json, "config_groups")) {
        const cJSON *weights = json_member(group, "weights");
        if (!is(weights, "type", "float") || is(weights, "strategy", "group") ||
            cJSON_GetNumberValue(json_member(weights, "num_bits")) != 8)
            return FAIL(ERR_INPUT, "compressed-tensors' format \"%.40s\" is not supported" WAY_OUT,
                        format);
        TRY(read_block(weights, "block_structure", saved->fp8_block));
    }
    return OK;
}

Status quantization_config_read(const cJSON *json, SavedQuantization *saved) {
    bool four = false, eight = false;
    const char *method = NULL;
    TRY(json_get_bool(json, "load_in_4bit", &four));
    TRY(json_get_bool(json, "load_in_8bit", &eight));
    TRY(json_get_string(json, "quant_method", &method));
    *saved = (SavedQuantization){.present = true};
    if (!method && !four && !eight)
        return FAIL(ERR_INPUT, "\"quant_method\" is missing");
    if (!method || strcmp(method, "bitsandbytes") == 0) {
        saved->by_bitsandbytes = true;
        saved->linear = eight                                    ? TYPE_INT8
                        : is(json, "bnb_4bit_quant_type", "nf4") ? TYPE_NF4
                                                                 : TYPE_F32;
        return OK;
    }
    if (strcmp(method, "mxfp4") == 0) {
        saved->experts = TYPE_MXFP4;
        return OK;
    }
    if (strcmp(method, "fp8") == 0 || strcmp(method, "fbgemm_fp8") == 0)
        return read_block(json, "weight_block_size", saved->fp8_block);
    if (strcmp(method, "compressed-tensors") == 0)
        return read_compressed_tensors(json, saved);
    return FAIL(ERR_INPUT, "the method \"%.40s\" is not supported" WAY_OUT, method);
}
