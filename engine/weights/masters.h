/* The fp32 masters in a training checkpoint, read as a model's weights. They take the place of the
 * base's tensors that the run trained, and LoRA's factors among them are merged into the others. */
#pragma once

#include "base/json.h"
#include "engine/weights/file_form.h"

#define MASTERS_PREFIX "masters/"

/* What the file does not say itself. Zeroed, there is no checkpoint. */
typedef struct {
    const char *file;          /* that engine_write_state() wrote */
    double lora_scale;         /* on the factors' product; 0 for one over their rank */
    int32_t end_token;         /* whose row an end row changes */
    const cJSON *other_scales; /* NULL, or by the names of the matrices that have another */
    int base_bits;             /* that the run quantized its frozen matrices to, or 0 */
    DataType type;             /* that it computed in */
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
bool masters_have_factors(const Masters *masters, const Model *model, const Tensor *matrix);

/* Fails unless each factor fits its matrix, and the model has a place for each master. */
MUST_USE Status masters_check(const Masters *masters, const Model *model);
/* Leaves `factors` zeroed for a tensor that has none. An end row is an update of rank one. Free on
 * failure too. */
MUST_USE Status masters_read_factors(const Masters *masters, const Model *model,
                                     const Tensor *matrix, Factors *factors);
