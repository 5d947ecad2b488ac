/* Rotary positions in llama.cpp's terms: a base, and then one factor for all frequencies, YaRN's
 * parameters, or a tensor with a divisor for each frequency. */
#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "engine/model/family.h"
#include "engine/weights/gguf/plan.h"

#define STILL 1e30f /* divides a frequency of 0 */

typedef struct {
    const Rotary *rotary;
    RopeParameters parameters;
} RopeTable;

static Status read_table(const GgufPlan *plan, const cJSON *json, int index, RopeTable *table) {
    const ModelConfig *config = &plan->model->config;
    table->rotary = &config->rotaries[index];
    return rope_read_parameters(config->family->nested ? json_member(json, "text_config") : json,
                                &config->family->rope[index], config->context, &table->parameters);
}

/* Gives the one that all have, or else 0. */
static float find_divisors(const RopeTable *table, const float *frequencies, float *divisors) {
    int width = table->rotary->width;
    bool alike = true;
    for (int i = 0; i < width / 2; i++) {
        float plain = 1 / powf(table->parameters.theta, (float)(2 * i) / width);
        divisors[i] = frequencies[i] ? plain / frequencies[i] : STILL;
        alike &= fabsf(divisors[i] - divisors[0]) <= 1e-6f * divisors[0];
    }
    return alike ? divisors[0] : 0;
}

static Status add_divisors(GgufPlan *plan, const char *name, const float *divisors, int width) {
    GgufTensor tensor = {.divisors = divisors, {1, {width / 2}}, .exact = true};
    snprintf(tensor.name, sizeof tensor.name, "%s.weight", name);
    return plan_append(plan, &tensor);
}

static Status describe_long_rope(GgufPlan *plan, const RopeTable *table) {
    const Rotary *rotary = table->rotary;
    find_divisors(table, rotary->short_context ? rotary->long_frequencies : rotary->frequencies,
                  plan->divisors[1]);
    gguf_add_string(plan->header, ".rope.scaling.type", str_from("longrope"));
    gguf_add_integer(plan->header, ".rope.scaling.original_context_length",
                     table->parameters.first_context);
    if (rotary->short_context)
        log_note("llama.cpp takes LongRoPE's long factors whenever its context is above %d tokens, "
                 "however short the text",
                 rotary->short_context);
    TRY(add_divisors(plan, "rope_factors_short", plan->divisors[0], rotary->width));
    return add_divisors(plan, "rope_factors_long", plan->divisors[1], rotary->width);
}

/* Gives the scale of the cosines and sines that llama.cpp applies by itself. */
static double describe_yarn(GgufHeader *header, RopeParameters parameters) {
    gguf_add_string(header, ".rope.scaling.type", str_from("yarn"));
    gguf_add_float(header, ".rope.scaling.factor", parameters.yarn_factor);
    gguf_add_integer(header, ".rope.scaling.original_context_length", parameters.first_context);
    gguf_add_bool(header, ".rope.scaling.yarn_truncate", parameters.truncates);
    if (!parameters.truncates)
        log_note("llama.cpp may round the ends of YaRN's ramp, which this model leaves unrounded");
    return 1 + 0.1 * log(parameters.yarn_factor);
}

/* *scale is what is left to apply to the cosines and sines. */
static Status describe_scaling(GgufPlan *plan, const RopeTable *table, double *scale) {
    const Rotary *rotary = table->rotary;
    RopeParameters parameters = table->parameters;
    float divisor = find_divisors(table, rotary->frequencies, plan->divisors[0]);
    bool has_factors = plan_has(plan, HAS_ROPE_FACTORS) && !rotary->short_context;
    *scale = rotary->scale;
    if (plan_has(plan, HAS_HEADS_BY_WINDOW)) /* Gemma 4 must have the tensor */
        return add_divisors(plan, "rope_freqs", plan->divisors[0], rotary->width);
    if (divisor && !rotary->short_context) {
        if (divisor != 1) {
            gguf_add_string(plan->header, ".rope.scaling.type", str_from("linear"));
            gguf_add_float(plan->header, ".rope.scaling.factor", divisor);
        }
        return OK;
    }
    if (parameters.yarn_factor > 1 && (parameters.truncates || !has_factors)) {
        *scale /= describe_yarn(plan->header, parameters);
        return OK;
    }
    if (has_factors)
        return add_divisors(plan, "rope_freqs", plan->divisors[0], rotary->width);
    return plan_has(plan, HAS_LONG_ROPE)
               ? describe_long_rope(plan, table)
               : gguf_refuse(plan->architecture, "these \"rope_parameters\" or \"rope_scaling\"");
}

/* The sliding layers' own table can have a base, and no scaling. */
static Status describe_sliding(GgufPlan *plan, const RopeTable *table, double theta, double scale) {
    float divisors[MAX_HEAD_WIDTH / 2];
    if (find_divisors(table, table->rotary->frequencies, divisors) != 1 ||
        table->rotary->scale != 1 || scale != 1 ||
        (plan_has(plan, NEEDS_ONE_THETA) && table->parameters.theta != theta))
        return gguf_refuse(plan->architecture, "these \"rope_parameters\" in its sliding layers");
    gguf_add_float(plan->header, ".rope.freq_base_swa", table->parameters.theta);
    gguf_add_integer(plan->header, ".rope.dimension_count_swa", table->rotary->width);
    return OK;
}

/* Qwen3.5 deals its frequencies out to the three axes of an image. In text those are all one. */
static void describe_sections(GgufHeader *header, int pairs) {
    gguf_add_list(header, ".rope.dimension_sections", GGUF_INT32, 4);
    for (int axis = 0; axis < 4; axis++) {
        int share = axis < 3 ? (pairs + 2 - axis) / 3 : 0;
        gguf_append_number(header, GGUF_INT32, share);
    }
}

Status gguf_describe_rotary(GgufPlan *plan, const cJSON *json) {
    const ModelConfig *config = &plan->model->config;
    bool has_full = config->rotaries[ROTARY_FULL].width > 0;
    bool has_sliding = config->rotaries[ROTARY_SLIDING].width > 0;
    RopeTable usual, sliding;
    double scale;
    if (!has_full && !has_sliding)
        return OK;
    TRY(read_table(plan, json, has_full ? ROTARY_FULL : ROTARY_SLIDING, &usual));
    gguf_add_integer(plan->header, ".rope.dimension_count", usual.rotary->width);
    gguf_add_float(plan->header, ".rope.freq_base", usual.parameters.theta);
    if (gguf_attention_block(config, false)->attention.gated)
        describe_sections(plan->header, usual.rotary->width / 2);
    TRY(describe_scaling(plan, &usual, &scale));
    scale = fabs(scale - 1) < 1e-6 ? 1 : scale;
    if (scale != 1)
        gguf_add_float(plan->header, ".rope.scaling.attn_factor", scale);
    if (!has_sliding)
        return OK;
    TRY(read_table(plan, json, ROTARY_SLIDING, &sliding));
    return describe_sliding(plan, &sliding, usual.parameters.theta, scale);
}
