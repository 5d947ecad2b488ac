/* One run of the selftest: tiny models through three steps of one stage, with buffers so small that
 * every boundary is met. */
#pragma once

#include "engine/engine.h"

typedef struct {
    const char *folder; /* for the models and the swap; it exists */
    Device *device;     /* by default the CPU, which has no host tier apart from its own */
    AioConfig aio;
    /* Otherwise PPO moves one model at a time, and then all of them to each tier. */
    bool every_mix;
    World *world; /* by default alone */
    double collective_timeout;
} Selftest;

/* The last is PPO too. Its actor adapts some matrices, trains the rest and has an EMA, which lives
 * as the reference does. Its critic trains only LoRA, and lends its weights to the reward model. */
typedef enum { TRIAL_SFT, TRIAL_REWARD, TRIAL_PPO, TRIAL_LORA, TRIAL_COUNT } TrialKind;

enum { TRIAL_MODELS = 4, TENSOR_GROUPS = 6 };

/* Nothing in it but the stages may change a result, and they only by rounding. Zeroed, all is
 * resident. */
typedef struct {
    /* The first model's weights and optimizer, the critic's, and the two frozen models' weights. */
    Tier homes[TENSOR_GROUPS];
    bool recompute, streams_generation, gradients_stay;
    int staging_depth;
    int stages[TRIAL_MODELS];
    LayerMajor layer_major;
} Mix;

typedef struct {
    float values[1 << 15];
    size_t count;
} Series;

typedef struct {
    uint64_t digest; /* of all that follows, and of the other views */
    uint64_t tokens; /* a digest of those that were sampled */
    Series norms;    /* of the gradients */
    Series masters, moments;
} TrialResult;

MUST_USE Status selftest_trial(const Selftest *test, TrialKind kind, DataType type, Mix mix,
                               TrialResult *result);
/* The same, for its digest alone. */
MUST_USE Status selftest_digest(const Selftest *test, TrialKind kind, DataType type, Mix mix,
                                uint64_t *digest);
