/* The keys of config.json that describe rotary positions. transformers 5 gathers them in
 * "rope_parameters", and also reads the separate keys that are all that transformers 4 knows. */
#pragma once

#include "base/json.h"
#include "engine/device/ops.h"

/* A family's conventions, for all its layers or for those of one type. */
typedef struct {
    const char *theta, *share; /* its names for the separate keys; NULL where it has none */
    double default_share;      /* of a head that turns; 0 if the family allows only the whole */
    double default_theta;      /* 0 for 10000 */
    const char *layer_type;    /* a member of "rope_parameters", if that has one for each type */
    bool unscaled;             /* "rope_scaling" is not for this type of layer */
    const char *defaults;      /* optional: the JSON of the parameters, if a config has none */
    bool as_phi3; /* "su" and "yarn" mean LongRoPE, and the original context has a default */
} RopeKeys;

MUST_USE Status rope_read(const cJSON *json, const RopeKeys *keys, int head_width, int context,
                          Rotary *rotary);

/* For a program that takes parameters, and not frequencies. */
typedef struct {
    double theta;
    double yarn_factor; /* 0 unless it is YaRN, with the usual "beta_fast" and "beta_slow" */
    bool truncates;     /* the ends of YaRN's ramp */
    int first_context;
} RopeParameters;

MUST_USE Status rope_read_parameters(const cJSON *json, const RopeKeys *keys, int context,
                                     RopeParameters *parameters);

/* Makes the separate keys say what rope_read() found, so that both versions compute the same. */
MUST_USE Status rope_write_separate_keys(cJSON *json, const RopeKeys *keys);
