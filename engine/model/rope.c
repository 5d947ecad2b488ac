#include "engine/model/rope.h"

#include <math.h>
#include <string.h>

#include "engine/model/config_keys.h"

#define PARAMETERS "rope_parameters"
#define SCALING "rope_scaling"
#define THETA "rope_theta"
#define SHARE "partial_rotary_factor"
#define FIRST_CONTEXT "original_max_position_embeddings"

/* What is in force, by the order of precedence in transformers 5. */
typedef struct {
    const char *key; /* that the parameters came from */
    cJSON *object;   /* an own copy of them */
    const char *type;
    double theta, share;
    int context, first_context; /* the second is 0 if no key gives it */
} Rope;

static bool has_type(const Rope *rope, const char *type) {
    return strcmp(rope->type, type) == 0;
}

static Status merge(Rope *rope, const cJSON *parameters) {
    const cJSON *member;
    if (parameters && !cJSON_IsObject(parameters))
        return FAIL(ERR_INPUT, "\"%s\" must be an object", rope->key);
    cJSON_ArrayForEach(member, parameters) {
        if (cJSON_IsObject(member))
            return FAIL(ERR_INPUT, "\"%s\" by type of layer, such as \"%s\", is not supported",
                        rope->key, member->string);
        TRY(json_set(rope->object, member->string, cJSON_Duplicate(member, true)));
    }
    return OK;
}

static Status merge_defaults(Rope *rope, const char *text) {
    cJSON *defaults;
    TRY(json_parse_object(str_from(text), "the default " PARAMETERS, &defaults));
    Status status = merge(rope, defaults);
    cJSON_Delete(defaults);
    return status;
}

static Status check_by_type(const cJSON *parameters, const char *layer_type) {
    const cJSON *member;
    bool by_type = !parameters || cJSON_IsObject(parameters);
    cJSON_ArrayForEach(member, parameters) {
        by_type &= cJSON_IsObject(member) || cJSON_IsNull(member);
    }
    return by_type ? OK
                   : FAIL(ERR_INPUT,
                          "\"" PARAMETERS
                          "\" must hold an object for each type of layer, such as \"%s\"",
                          layer_type);
}

/* "rope_scaling" replaces parameters that serve all layers, and adds to those of one type. */
static Status collect(const cJSON *json, const RopeKeys *keys, Rope *rope) {
    const cJSON *parameters = json_member(json, PARAMETERS);
    const cJSON *scaling = key_is_set(json, SCALING) ? json_member(json, SCALING) : NULL;
    if (!parameters && !scaling && keys->defaults)
        return merge_defaults(rope, keys->defaults);
    if (keys->layer_type) {
        TRY(check_by_type(parameters, keys->layer_type));
        TRY(merge(rope, json_member(parameters, keys->layer_type)));
        if (!scaling || keys->unscaled)
            return OK;
        if (json_member(scaling, "type") && !json_member(scaling, "rope_type"))
            return FAIL(ERR_INPUT, "transformers 4 and 5 disagree on \"type\" in this model's "
                                   "\"" SCALING "\"; call it \"rope_type\"");
    }
    rope->key = scaling ? SCALING : PARAMETERS;
    return merge(rope, scaling ? scaling : parameters);
}

static Status read_first_context(const cJSON *json, int *value) {
    return json_member(json, FIRST_CONTEXT) ? key_size(json, FIRST_CONTEXT, value) : OK;
}

/* The caller deletes rope->object, on failure too. */
static Status gather(const cJSON *json, const RopeKeys *keys, Rope *rope) {
    *rope = (Rope){PARAMETERS, cJSON_CreateObject(), "default",
                   .theta = keys->default_theta ? keys->default_theta : 10000,
                   .share = keys->default_share ? keys->default_share : 1};
    if (!rope->object)
        return FAIL(ERR_SYSTEM, "out of memory");
    TRY(collect(json, keys, rope));
    if (keys->theta)
        TRY(key_positive(json, keys->theta, &rope->theta));
    TRY(key_positive(rope->object, THETA, &rope->theta));
    if (keys->share)
        TRY(key_positive(json, keys->share, &rope->share));
    TRY(key_positive(rope->object, SHARE, &rope->share));
    TRY(read_first_context(rope->object, &rope->first_context));
    if (keys->as_phi3)
        rope->first_context = 4096;
    if (!keys->layer_type)
        TRY(read_first_context(json, &rope->first_context));
    TRY(json_get_string(rope->object, "type", &rope->type));
    TRY(json_get_string(rope->object, "rope_type", &rope->type));
    if (keys->as_phi3 && (has_type(rope, "su") || has_type(rope, "yarn")))
        rope->type = "longrope";
    return OK;
}

/* Each of these scales the plain frequencies. */

static Status as_default(const Rope *rope, Rotary *rotary) {
    (void)rope, (void)rotary;
    return OK;
}

static Status slow_all(const Rope *rope, double factor, Rotary *rotary) {
    TRY(key_positive(rope->object, "factor", &factor));
    for (int i = 0; i < rotary->width / 2; i++)
        rotary->frequencies[i] /= factor;
    return OK;
}

static Status as_linear(const Rope *rope, Rotary *rotary) {
    return slow_all(rope, 0, rotary);
}

/* The frequencies are those of the whole head, and all but a share of them are 0. */
static Status as_proportional(const Rope *rope, Rotary *rotary) {
    for (int i = (int)(rope->share * rotary->width / 2); i < rotary->width / 2; i++)
        rotary->frequencies[i] = 0;
    return slow_all(rope, 1, rotary);
}

/* Slows the frequencies whose wavelength exceeds the original context, keeps the fast ones, and
 * blends those between. */
static Status as_llama3(const Rope *rope, Rotary *rotary) {
    double factor = 0, low = 0, high = 0;
    TRY(key_positive(rope->object, "factor", &factor));
    TRY(key_positive(rope->object, "low_freq_factor", &low));
    TRY(key_positive(rope->object, "high_freq_factor", &high));
    for (int i = 0; i < rotary->width / 2; i++) {
        double turns = (double)rope->first_context * rotary->frequencies[i] / (2 * M_PI);
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        rotary->frequencies[i] *= kept + (1 - kept) / factor;
    }
    return OK;
}

/* By how much the context was extended. */
static Status read_extension(const Rope *rope, double *factor) {
    *factor = (double)rope->context / rope->first_context;
    return key_positive(rope->object, "factor", factor);
}

static Status set_scale(const Rope *rope, double scale, Rotary *rotary) {
    TRY(key_positive(rope->object, "attention_factor", &scale));
    rotary->scale = scale;
    return OK;
}

/* To transformers, a 0 for one of YaRN's keys is as good as none. */
static Status read_unless_zero(const Rope *rope, const char *key, double *value) {
    bool is_zero = cJSON_GetNumberValue(json_member(rope->object, key)) == 0;
    return is_zero || !json_member(rope->object, key) ? OK : key_positive(rope->object, key, value);
}

static Status set_yarn_scale(const Rope *rope, double factor, Rotary *rotary) {
    double above = 0, below = 0, growth = 0.1 * log(fmax(factor, 1));
    TRY(read_unless_zero(rope, "mscale", &above));
    TRY(read_unless_zero(rope, "mscale_all_dim", &below));
    return set_scale(
        rope, above && below ? (1 + above * growth) / (1 + below * growth) : 1 + growth, rotary);
}

/* Where, among the frequencies, one turns so often in the original context. */
static double index_of_turns(const Rope *rope, int width, double turns) {
    return width * log(rope->first_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

/* As Llama 3, but the blend is linear in a frequency's index. */
static Status as_yarn(const Rope *rope, Rotary *rotary) {
    double factor, fast = 32, slow = 1;
    bool truncate = true;
    TRY(read_extension(rope, &factor));
    TRY(read_unless_zero(rope, "beta_fast", &fast));
    TRY(read_unless_zero(rope, "beta_slow", &slow));
    TRY(json_get_bool(rope->object, "truncate", &truncate));
    double low = index_of_turns(rope, rotary->width, fast);
    double high = index_of_turns(rope, rotary->width, slow);
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, rotary->width - 1);
    for (int i = 0; i < rotary->width / 2; i++) {
        double slowed = fmin(fmax((i - low) / (high == low ? 0.001 : high - low), 0), 1);
        rotary->frequencies[i] *= 1 - slowed + slowed / factor;
    }
    return set_yarn_scale(rope, factor, rotary);
}

static Status divide_by_list(const Rope *rope, const char *key, int count, float *frequencies) {
    const cJSON *list = json_member(rope->object, key), *item;
    if (!cJSON_IsArray(list) || cJSON_GetArraySize(list) != count)
        return FAIL(ERR_INPUT, "\"%s\" must be a list of %d numbers", key, count);
    cJSON_ArrayForEach(item, list) {
        if (!(cJSON_GetNumberValue(item) > 0))
            return FAIL(ERR_INPUT, "\"%s\" must hold only positive numbers", key);
        *frequencies++ /= item->valuedouble;
    }
    return OK;
}

/* Each frequency has a factor for texts within the original context, and one for longer texts. */
static Status as_longrope(const Rope *rope, Rotary *rotary) {
    double factor;
    TRY(read_extension(rope, &factor));
    memcpy(rotary->long_frequencies, rotary->frequencies, sizeof rotary->frequencies);
    TRY(divide_by_list(rope, "long_factor", rotary->width / 2, rotary->long_frequencies));
    TRY(divide_by_list(rope, "short_factor", rotary->width / 2, rotary->frequencies));
    rotary->short_context = rope->first_context < rope->context ? rope->first_context : 0;
    return set_scale(rope, sqrt(1 + log(fmax(factor, 1)) / log(rope->first_context)), rotary);
}

static const struct {
    const char *name;
    Status (*scale)(const Rope *rope, Rotary *rotary);
} types[] = {
    {"default", as_default},   {"dynamic", as_default}, /* it differs only beyond the context */
    {"linear", as_linear},     {"llama3", as_llama3},
    {"longrope", as_longrope}, {"proportional", as_proportional},
    {"yarn", as_yarn},
};

static Status scale(const Rope *rope, Rotary *rotary) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (has_type(rope, types[i].name))
            return types[i].scale(rope, rotary);
    return FAIL(ERR_INPUT,
                "\"%s\" of type \"%s\" is not supported; default, dynamic, linear, llama3, "
                "longrope, proportional and yarn are",
                rope->key, rope->type);
}

static Status find_width(const Rope *rope, const RopeKeys *keys, int head_width, int *width) {
    bool spans_head = has_type(rope, "proportional");
    if (!keys->default_share && !spans_head && rope->share != 1)
        return FAIL(ERR_INPUT, "\"" SHARE "\": %g is not supported, only 1", rope->share);
    if (rope->share > 1)
        return FAIL(ERR_INPUT, "\"%s\" or \"" SHARE "\" is above 1",
                    keys->share ? keys->share : SHARE);
    *width = spans_head ? head_width : (int)(head_width * rope->share);
    if (*width < 2 || *width % 2 != 0 || *width > MAX_HEAD_WIDTH)
        return FAIL(ERR_INPUT,
                    "rotary positions turn %d of a head; that must be even, from 2 to %d", *width,
                    MAX_HEAD_WIDTH);
    return OK;
}

static Status find_rotary(const Rope *rope, const RopeKeys *keys, int head_width, Rotary *rotary) {
    *rotary = (Rotary){.scale = 1};
    if (keys->layer_type && has_type(rope, "longrope"))
        return FAIL(ERR_INPUT, "\"longrope\" by type of layer is not supported");
    if (keys->layer_type) /* where transformers passes over it */
        TRY(key_require_bool(rope->object, "truncate", true));
    TRY(find_width(rope, keys, head_width, &rotary->width));
    for (int i = 0; i < rotary->width / 2; i++)
        rotary->frequencies[i] = 1 / powf(rope->theta, (float)(2 * i) / rotary->width);
    TRY(scale(rope, rotary));
    for (int i = 0; i < rotary->width / 2; i++)
        if (!isfinite((rotary->frequencies[i] + rotary->long_frequencies[i]) *
                      (float)rope->context))
            return FAIL(ERR_INPUT,
                        "the rotary angles overflow; raise \"" THETA "\" or its \"factor\"");
    return isfinite(rotary->scale)
               ? OK
               : FAIL(ERR_INPUT, "the rotary scale overflows; give \"attention_factor\"");
}

Status rope_read(const cJSON *json, const RopeKeys *keys, int head_width, int context,
                 Rotary *rotary) {
    Rope rope;
    Status status;
    TRY_GOTO(gather(json, keys, &rope));
    rope.context = context;
    rope.first_context = rope.first_context ? rope.first_context : context;
    TRY_GOTO(find_rotary(&rope, keys, head_width, rotary));
done:
    cJSON_Delete(rope.object);
    return status;
}

static Status describe(const Rope *rope, RopeParameters *parameters) {
    double fast = 32, slow = 1;
    *parameters = (RopeParameters){rope->theta, .truncates = true, rope->first_context};
    if (!has_type(rope, "yarn"))
        return OK;
    TRY(read_unless_zero(rope, "beta_fast", &fast));
    TRY(read_unless_zero(rope, "beta_slow", &slow));
    TRY(json_get_bool(rope->object, "truncate", &parameters->truncates));
    return fast == 32 && slow == 1 ? read_extension(rope, &parameters->yarn_factor) : OK;
}

Status rope_read_parameters(const cJSON *json, const RopeKeys *keys, int context,
                            RopeParameters *parameters) {
    Rope rope;
    Status status = gather(json, keys, &rope);
    rope.context = context;
    rope.first_context = rope.first_context ? rope.first_context : context;
    if (status == OK)
        status = describe(&rope, parameters);
    cJSON_Delete(rope.object);
    return status;
}

/* A key that is right keeps its spelling. */
static Status set_float(cJSON *json, const char *key, double value) {
    bool right = cJSON_GetNumberValue(json_member(json, key)) == value;
    return right ? OK : json_set(json, key, json_create_float(value));
}

/* transformers 4 warns of members that it does not know, and lets "type" win over "rope_type". */
static Status describe_scaling(cJSON *scaling, const Rope *rope) {
    cJSON_DeleteItemFromObjectCaseSensitive(scaling, THETA);
    cJSON_DeleteItemFromObjectCaseSensitive(scaling, SHARE);
    if (json_member(scaling, "type"))
        TRY(json_set(scaling, "type", cJSON_CreateString(rope->type)));
    if (has_type(rope, "llama3") && rope->first_context)
        TRY(json_set(scaling, FIRST_CONTEXT, cJSON_CreateNumber(rope->first_context)));
    return json_set(scaling, "rope_type", cJSON_CreateString(rope->type));
}

static Status write_scaling(cJSON *json, const Rope *rope) {
    if (has_type(rope, "default") && strcmp(rope->key, SCALING) != 0)
        return json_member(json, SCALING) ? json_set(json, SCALING, cJSON_CreateNull()) : OK;
    cJSON *scaling = cJSON_Duplicate(rope->object, true);
    Status status = scaling ? describe_scaling(scaling, rope) : OK;
    if (status == OK)
        return json_set(json, SCALING, scaling);
    cJSON_Delete(scaling);
    return status;
}

static Status write_keys(cJSON *json, const RopeKeys *keys, const Rope *rope) {
    if (keys->theta)
        TRY(set_float(json, keys->theta, rope->theta));
    if (keys->share && (keys->default_share || rope->share != 1))
        TRY(set_float(json, keys->share, rope->share));
    if (keys->layer_type)
        return keys->unscaled ? OK : write_scaling(json, rope);
    /* Where a family has names of its own, transformers 4 lets these win, and 5 ignores them. */
    if (json_member(json, THETA))
        TRY(set_float(json, THETA, rope->theta));
    if (json_member(json, SHARE))
        TRY(set_float(json, SHARE, rope->share));
    return write_scaling(json, rope);
}

Status rope_write_separate_keys(cJSON *json, const RopeKeys *keys) {
    Rope rope;
    Status status = gather(json, keys, &rope);
    if (status == OK && !rope.first_context)
        status = json_get_int(json, "max_position_embeddings", &rope.first_context);
    if (status == OK)
        status = write_keys(json, keys, &rope);
    cJSON_Delete(rope.object);
    return status;
}
