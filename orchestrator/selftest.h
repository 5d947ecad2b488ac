/* Tiny models through all three stages in every placement, with buffers so small that every
 * boundary is met. Each placement must end with the bits of the resident one. */
#pragma once

#include "engine/engine.h"

typedef struct {
    const char *folder; /* for the models and the swap; it exists */
    Device *device;     /* by default the CPU */
    AioConfig aio;
    Tier near, far; /* each tensor's two homes */
    /* Otherwise PPO tries each model's placements with the others near, and then all far. */
    bool every_combination;
} Selftest;

/* Fails with ERR_NUMERIC, naming the first combination that differs. */
MUST_USE Status selftest_compare(const Selftest *test, int *runs);

typedef enum { TRIAL_SFT, TRIAL_REWARD, TRIAL_PPO, TRIAL_COUNT } TrialKind;

/* One of those runs: three steps, and a digest of gradient norms, masters and moments. Bit i of
 * `far` is set for the i-th of: the first model's weights and optimizer, the critic's, the
 * reference's weights, and the reward model's. */
MUST_USE Status selftest_digest(const Selftest *test, TrialKind kind, DataType type, unsigned far,
                                uint64_t *digest);
