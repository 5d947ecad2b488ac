/* Gives a model's tensors their places in its segments, one unit after another.
 *
 * A segment has its matrices first, then LoRA's factors, then its vectors. So a unit's contents are
 * declared three times over, and each stage places its own share of them:
 *
 *     int segment = layout_open_unit(layout);
 *     while (layout_next_stage(layout)) {
 *         layout_norm(layout, &norm, "ln", width);
 *         layout_linear(layout, &layer, linear_single("fc", rows, width, true));
 *     }
 *
 * A failure to allocate sticks to the layout. */
#pragma once

#include "engine/model/model.h"

typedef enum { STAGE_OPEN, STAGE_MATRICES, STAGE_FACTORS, STAGE_VECTORS, STAGE_CLOSED } Stage;

typedef struct {
    Model *model;
    char scope[96]; /* before each name */
    int layer;      /* NO_LAYER outside the blocks */
    Stage stage;
    Segment unit[2];           /* the open one's: trained, and frozen */
    Stacking stacking;         /* likewise */
    bool transposed;           /* the files hold its matrices [in, out] */
    const DataType *quantized; /* NULL, or these two are model_quantize()'s */
    DataType plain;
    size_t segment_capacity, tensor_capacity, factor_capacity;
    Status status;
} Layout;

/* The modules of a Layer. Without any, there is no such layer. */
typedef struct {
    const char *modules[MOST_FUSED];
    int rows[MOST_FUSED]; /* of each */
    int inputs;
    bool has_bias;
    Interleaving interleaving; /* of the first module */
    /* It is no nn.Linear in transformers, as a router and an expert are not. PEFT adapts such a
     * matrix as a parameter, and LoRA freezes it and its bias even if it does not adapt it. */
    bool bare;
} Linear;

static inline Linear linear_single(const char *module, int rows, int inputs, bool has_bias) {
    return (Linear){{module}, {rows}, inputs, .has_bias = has_bias};
}

/* One module that holds all of a fused layer has the rows of all. */
Linear linear_fused(const char *const modules[MOST_FUSED], const int rows[MOST_FUSED], int inputs,
                    bool has_bias);

PRINTF_LIKE(2) void layout_set_scope(Layout *layout, const char *format, ...);

/* Gives the first of the unit's two segments. */
int layout_open_unit(Layout *layout);
/* Its modules are named as the stacks of all the experts are. */
void layout_open_expert(Layout *layout, Stacking stacking, bool transposed);
/* False once it has closed the unit. */
bool layout_next_stage(Layout *layout);

void layout_linear(Layout *layout, Layer *layer, Linear linear);
/* Of the model's kind. Without a module, there is no such norm. */
void layout_norm(Layout *layout, Norm *norm, const char *module, int width);
/* A TENSOR_VECTOR, TENSOR_SCALAR or TENSOR_FILTER, by its whole name. LoRA freezes it, since an
 * adapter can hold only whole modules. */
void layout_array(Layout *layout, ParamOffset *param, const char *name, TensorKind kind, int rows,
                  int columns);
void layout_score(Layout *layout);

/* Between units: a table is one segment. */
Table layout_table(Layout *layout, const char *module, int rows, int width);

/* After this the tensors no longer move, and there is room for one more factor. */
MUST_USE Status layout_finish(Layout *layout);
