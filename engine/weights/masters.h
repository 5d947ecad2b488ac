/* The fp32 masters in a training checkpoint, read as a model's weights. They take the place of the
 * base's tensors that the run trained, and LoRA's factors among them are merged into the others. */
#pragma once

#include "engine/weights/file_form.h"

#define MASTERS_PREFIX "masters/"

/* What the file does not say itself. Zeroed, there is no checkpoint. */
typedef struct {
    const char *file;         /* that engine_write_state() wrote */
    double lora_scale;        /* on the factors' product; 0 for one over their rank */
    int32_t end_token;        /* whose row an end row changes */
    const char *reward_class; /* of the run */
    uint64_t base_digest;     /* weights_fingerprint() of the run's start; 0 if it is not known */
} MastersOptions;

/* Zeroed, there are none. */
typedef struct {
    TensorFiles stored;
    MastersOptions options;
} Masters;

/* Close on failure too. */
MUST_USE Status masters_open(Masters *masters, MastersOptions options);
void masters_close(Masters *masters);

/* Its parts are NULL if the run left the tensor frozen. */
Found masters_find(const Masters *masters, const Model *model, const Tensor *tensor);
bool masters_have_score(const Masters *masters);
/* Whether they take the place of all the model's tensors, a new score head aside. */
bool masters_cover(const Masters *masters, const Model *model);

/* Fails unless each factor fits its matrix, and the model has a place for each master. */
MUST_USE Status masters_check(const Masters *masters, const Model *model);
/* Leaves `factors` zeroed for a tensor that has none. An end row is an update of rank one. Free on
 * failure too. */
MUST_USE Status masters_read_factors(const Masters *masters, const Model *model,
                                     const Tensor *matrix, Factors *factors);
