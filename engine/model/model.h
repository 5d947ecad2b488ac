/* Where each of a model's parameters lies in the store. A model holds no weights.
 *
 * The units are the token table, the position table, the stem, the embedding's norm, each block,
 * each expert, the tail, and an untied head's table. A table is one segment. Any other unit is two:
 * what is trained, and after it what LoRA freezes, which without LoRA is empty. Every matrix is
 * [out, in], whatever the family's files hold. A segment has its matrices first, then LoRA's
 * factors, then its vectors, which take no weight decay. */
#pragma once

#include "engine/device/quantized.h"
#include "engine/model/config.h"
#include "engine/zero/store.h"

typedef enum {
    HEAD_TOKENS, /* a log-probability for the next token */
    HEAD_SCALAR, /* a value or a score */
} HeadKind;

/* Of one matrix's adapter. Zeroed, it has none. */
typedef struct {
    int rank;
    double alpha;
} AdapterSize;

/* Zeroed, it is off. */
typedef struct {
    int rank;
    /* A linear module is adapted, and its matrix frozen, if its name holds one of these, which
     * commas divide. NULL takes all those of the blocks. */
    const char *modules;
    bool only; /* all else is frozen too, but for a score head; it needs no rank */

    /* With these, the adapters are PEFT's. Without, they are DeepSpeed-Chat's, whose alpha is 1. */
    const AdapterSize *sizes; /* in place of `modules`, for each of Model.tensors; borrowed */
    double alpha;             /* like `rank`, the usual one */
    bool stabilised;          /* alpha is divided by the rank's root, and not by the rank */
    double dropout;           /* of the adapters' inputs, in training */
} Lora;

float lora_scale(const Lora *lora, AdapterSize size);

/* for (Str part = {lora.modules}; lora_next_pattern(&part);) visits each. */
bool lora_next_pattern(Str *part);

/* Where a tensor starts within its unit. */
typedef struct {
    size_t offset;
    bool frozen;
    DataType blocks; /* of a matrix that lies there in quantized blocks; otherwise 0 */
} ParamOffset;

/* Rows of a layer's matrix that lie together. */
typedef struct {
    int first, rows;
    ParamOffset weight;
    size_t pitch; /* from one row's offset to the next's */
} Slab;

/* Adds up times down, scaled, to rows of a layer's matrix. Both are trained. */
typedef struct {
    int first, rows;
    size_t down, up; /* [rank, inputs] and [rows, rank] */
    int rank;
    float scale;
    int matrix; /* its index among the tensors */
} Adapter;

/* A linear layer: modules that read the same input, fused. It is one slab, unless only some of
 * them are frozen or quantized. */
typedef struct {
    int inputs, outputs; /* both 0 when the model has no such layer */
    Slab slabs[MOST_FUSED];
    Adapter adapters[MOST_FUSED];
    int slab_count, adapter_count;
    bool has_bias;
    ParamOffset bias;
    int first_tensor; /* the index of its first module's matrix */
} Layer;

typedef struct {
    int width; /* 0 when the model has no such norm */
    ParamOffset gain, bias;
    bool has_bias;
} Norm;

typedef struct {
    Norm input, output, sum;
} BranchNorms;

/* What mixers keep of a sequence while it is decoded. */
typedef struct {
    size_t per_slot;  /* activations for each of its tokens */
    size_t per_state; /* floats for the whole of it */
} CacheNeeds;

typedef struct {
    int segment;
    BranchNorms mixing, feeding, injecting;
    ParamOffset scalar;
    Layer out;                             /* from the mixer to the residual stream */
    void *mixer, *feed_forward, *injector; /* see Part.weights_size */
    CacheNeeds cache_before;               /* of the earlier blocks together */
} BlockLayers;

/* A unit that is fetched by rows. */
typedef struct {
    int segment, rows, width;
} Table;

/* trunk.c has each kind's forward and backward. */
typedef enum {
    UNIT_TOKENS,
    UNIT_STEM,
    UNIT_POSITIONS,
    UNIT_INPUT, /* what the first block needs besides: a scale, a norm, dropout, angles */
    UNIT_LAYER_TOKENS,
    UNIT_LAYER_INPUTS,
    UNIT_BLOCK,
} UnitKind;

/* One step from the tokens to the residual stream after the last block. */
typedef struct {
    UnitKind kind;
    int segment; /* the first of its two, or a table's one; NO_SEGMENT if it has no weights */
    int layer;   /* of a block */
} TrunkUnit;

enum { NO_SEGMENT = -1, NO_LAYER = -1, TENSOR_NAME_SIZE = 144 };

typedef enum {
    TENSOR_MATRIX,
    TENSOR_GAIN,
    TENSOR_BIAS,
    TENSOR_VECTOR, /* any other, such as a number for each head */
    TENSOR_SCALAR, /* a constant factor: it gets no gradient, so Adam leaves it as it is */
    TENSOR_FILTER, /* of a convolution by channel: the files hold [rows, 1, columns] */
    TENSOR_SCORE,
    TENSOR_DOWN,
    TENSOR_UP,
    TENSOR_END_ROW,
} TensorKind;

#define SCORE_TENSOR "score.weight"
#define HEAD_TENSOR "lm_head.weight"

/* Rows that the files hold as [heads, parts, ...], and the store as [parts, heads, ...]. Zeroed,
 * the two agree. */
typedef struct {
    int heads, parts;
    bool reversed; /* the store has the last part first */
} Interleaving;

/* An expert's place among those of its mixture. Zeroed, it is no expert's. */
typedef struct {
    int expert, experts;
} Stacking;

/* A parameter as the files know it; for an expert's, see weights/file_form.h. */
typedef struct Tensor Tensor;
struct Tensor {
    char name[TENSOR_NAME_SIZE];
    TensorKind kind;
    Extent extent;
    int rows, columns; /* in the store; a vector is one row */
    bool transposed;   /* the files hold [columns, rows] */
    /* The type whose values it has, or 0. In blocks it takes less room than its extent says; see
     * tensor_in_blocks(). */
    DataType quantized;
    Interleaving interleaving;
    Stacking stacking;
    bool bare;             /* see Linear */
    int layer;             /* of its block, or NO_LAYER */
    int matrix;            /* of a down factor: the index of the tensor that it adapts */
    float scale;           /* likewise: of the two factors' product */
    const Tensor *factors; /* of an adapted matrix: down, then up. Otherwise NULL. */
    const Tensor *end_row; /* NULL, or what is added to row `end_token` of a table */
    int end_token;
};

typedef struct {
    ModelConfig config;
    HeadKind head;
    Lora lora;

    TrunkUnit *trunk; /* in the order of the forward pass */
    int trunk_count;

    Table tokens, positions;
    Table vocabulary;      /* a language model's head; the token table again if they are tied */
    int stem, tail;        /* segments */
    Layer project_in;      /* in the stem */
    const Tensor *end_row; /* likewise, and the last of the factors; usually NULL */
    Norm embedding_norm;
    Table layer_tokens; /* these three make the blocks' own inputs, if they have any */
    Layer layer_projection;
    Norm layer_norm;
    BlockLayers *blocks;
    CacheNeeds cache; /* of all the blocks */
    Norm final_norm;  /* this and the next three are in the tail */
    Layer project_out, score;

    Segment *segments;
    int segment_count;
    Tensor *tensors, *factors; /* the first are the same with LoRA and without */
    int tensor_count, factor_count;
    size_t parameters; /* of `tensors` */
    size_t trained_parameters, quantized_parameters;
    size_t largest_frozen_array; /* that is no matrix, in elements */
    int largest_rank, widest_adapted_input;
} Model;

/* assemble.c. Free on failure too. */
MUST_USE Status model_create(Model *model, const ModelConfig *config, HeadKind head, Lora lora);
/* Lays it out anew, with a quantized type or 0 for each of its tensors, for a store of the type
 * `plain`. It comes before any end row. */
MUST_USE Status model_quantize(Model *model, const DataType *types, DataType plain);
void model_free(Model *model);

/* A base model has never written the token that ends a turn. Its row in the head is like those of
 * all unused tokens, so no adapter below the head can single it out. This gives a language model
 * with LoRA one more factor: a change to that row, which a tied embedding shares. A scorer that
 * starts from such a model has the embedding's. */
void model_add_end_row(Model *model, int32_t token);

/* Marks the frozen segments as another store's. All models of one config that have lora.only lay
 * them out alike, whatever their heads and adapters. */
void model_borrow_base(Model *model, const Model *owner);

/* NULL if there is none of that name. */
const Tensor *model_tensor(const Model *model, const char *name);

/* The same tensor of the next expert, which there must be. */
const Tensor *tensor_of_next_expert(const Tensor *tensor);

/* The table of a language model's head. */
static inline const Tensor *model_head(const Model *model) {
    return &model->tensors[model->config.tied ? 0 : model->tensor_count - 1];
}

static inline bool model_trains_tied_head(const Model *model) {
    return model->head == HEAD_TOKENS && model->config.tied &&
           !model->segments[model->vocabulary.segment].frozen;
}

static inline bool kind_is_factor(TensorKind kind) {
    return kind == TENSOR_DOWN || kind == TENSOR_UP || kind == TENSOR_END_ROW;
}

static inline bool kind_is_vector(TensorKind kind) {
    return kind == TENSOR_GAIN || kind == TENSOR_BIAS || kind == TENSOR_VECTOR ||
           kind == TENSOR_SCALAR;
}

/* Takes room for a tensor at the segment's end, and gives its offset. */
size_t segment_take(Segment *segment, TensorKind kind, size_t count);

/* A quantized matrix whose rows are not whole blocks lies in the store's own type. */
static inline bool tensor_in_blocks(const Tensor *tensor) {
    return type_is_quantized(tensor->quantized) && tensor->columns % QUANT_BLOCK == 0;
}

static inline bool tensor_is_frozen(const Model *model, const Tensor *tensor) {
    return model->segments[tensor->extent.segment].frozen;
}

/* for (const Tensor *t = NULL; (t = model_next_trained(model, t));) visits the factors too. */
const Tensor *model_next_trained(const Model *model, const Tensor *tensor);
