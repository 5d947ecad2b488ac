/* One micro-batch on its way through a model: its arrays, all cut from the runtime's device arena,
 * and the stages that use them. Every function here only queues ops. */
#pragma once

#include "engine/model/balance.h"
#include "engine/model/model.h"

typedef enum {
    PASS_EVALUATE,
    PASS_TRAIN,
    PASS_PREFILL, /* fills the KV cache from prompts, and has no head */
    PASS_DECODE,  /* one new token for each lane; every token is picked */
} PassKind;

/* What a language model's head gives for a position. */
typedef enum {
    OUTPUT_LOGPROB,    /* of the next token */
    OUTPUT_FEATURES,   /* no number: a teacher keeps what its table would have read */
    OUTPUT_DIVERGENCE, /* from the distribution that the teacher's table makes of those */
} OutputKind;

/* A teacher's table, within its student's pass. Zeroed, there is none. */
typedef struct {
    const Model *model;
    Store *store;
    Unsharded unsharded;
    float logit_scale, beta;
    Buf features; /* of a chunk, as are the logits */
    Logits logits;
    Buf end_row; /* see Pass.end_row */
} Teacher;

/* What the mixers keep while decoding. */
typedef struct {
    Buf slots; /* each block's KvCache data, end to end */
    int slot_count;
    float *states; /* [slots, the model's per_state] */
} Cache;

typedef struct Stash Stash;

typedef struct {
    /* The caller sets these, and then carves the rest. */
    const Model *model;
    Store *store;
    const Runtime *runtime;
    PassKind kind;
    DataType type;       /* of activations */
    bool recompute;      /* keep one block's tape, and redo each block before its backward pass */
    bool balances;       /* it has the routers' auxiliary loss */
    bool trains_pad_row; /* see token_lookup_backward() */
    float dropout[DROP_PLACES], adapter_dropout;
    float logit_scale;
    Batch batch;         /* on the device */
    Unsharded unsharded; /* of the head's table, which each rank fetches for each of its chunks */
    const Holds *holds;  /* optional */
    const Stash *stash;  /* NULL, unless it may train together with others */
    bool defers_table;   /* see head_table_gradient() */

    /* For distillation. */
    OutputKind output;
    Teacher teacher;
    void *kept_features; /* pinned [picks, the teacher's embedding_width] activations */
    void *kept_end_row;  /* pinned; the teacher's end_row, if it has one */

    /* For the two kinds that generate. */
    Cache cache;
    int32_t *slots;    /* [tokens] in a prefill of whole prompts */
    const Lane *lanes; /* [tokens] otherwise */
    const int32_t *page_table;
    int32_t *state_slots; /* see Scan.slots */

    /* The residual stream before each block and after the last: [tokens, width] each. Unless
     * it trains alone, they are the same array from `last_hidden` on. */
    Buf hidden;
    size_t hidden_stride; /* in elements */
    int last_hidden;
    Buf block_input;             /* with a stash, which has `tapes` too, of the block at hand */
    Buf embedded;                /* [tokens, embedding_width] before a projection or a norm */
    float *angles[MAX_ROTARIES]; /* [tokens, the table's width] */
    Buf layer_inputs;            /* [tokens, layers, layer_input_width] */
    Buf lent_kv[MAX_ROTARIES];   /* [tokens, 2 * kv_heads * width]; see parts/kv_sharing.h */

    Balance balance;

    /* What each block's backward pass needs besides its input, and room for one block's work. */
    Arena tapes, block_scratch;
    size_t tape_starts[MAX_LAYERS];

    /* The head: a row for each pick. */
    Buf picked, normed_picks, projected_picks;
    Logits logits; /* of chunk_rows rows */
    int chunk_rows;
    float *outputs, *log_normalizers;
    float *derivatives; /* of the loss by each output */
    Buf deferred_features;

    /* The last block's rows at the picks: its input, and what its mixer gives. See block.c. */
    Buf picked_input, picked_mixed;

    /* LoRA's. */
    void *trained_copies[2]; /* see unit_fetch(); the second is an expert's */
    Buf low;                 /* [rows, rank] */
    Buf dropped;             /* [rows, inputs] what an adapter reads under dropout */
    Buf end_row;             /* a copy of Model.end_row, for the head */
    float *d_end_row;        /* what the head adds to its gradient */
    float *unwanted;         /* takes the gradient of a frozen array */

    /* Scratch, and gradients on their way down. */
    Buf normed;
    Buf d_hidden;   /* of the residual stream */
    Buf d_normed;   /* [rows, width or embedding_width] */
    Buf d_result;   /* of a branch's part, if something stands between it and the residual sum */
    Buf d_features; /* [picks, embedding_width] */
    Buf d_logits;   /* in fp32, the logits themselves */
    float *d_features_sum; /* a chunk's, over the table's pieces; NULL if d_features is fp32 */
    Buf layer_projected, d_layer_inputs; /* as layer_inputs; the first is their norm's input */
    Buf d_lent_kv[MAX_ROTARIES];
    float *row_scratch; /* for norms */
} Pass;

/* The state lasts from one unit to another. Passes that run together take turns at each, so they
 * share their scratch. */
void pass_carve_state(Pass *pass, Arena *arena);
void pass_carve_scratch(Pass *pass, Arena *arena);

/* The nearest number that the weights' type has. */
float pass_round_to_weights(const Pass *pass, float value);

Buf pass_take_rows(const Pass *pass, Arena *arena, size_t rows, size_t width);

typedef struct {
    size_t tape, scratch;
} BlockBytes;

/* block.c */
BlockBytes block_bytes(const Pass *pass, int layer);

/* Passes that go through the model together, so that each unit is fetched once for all of them. */
typedef struct {
    Pass *items;
    int count; /* in training, more than 1 needs a stash */
} Passes;

static inline Stream *pass_stream(const Pass *pass) {
    return pass->runtime->streams.compute;
}

static inline void pass_matmul(const Pass *pass, MatmulOp op) {
    op.use = pass->kind == PASS_DECODE    ? MATMUL_DECODE
             : pass->kind == PASS_PREFILL ? MATMUL_PREFILL
                                          : MATMUL_BATCH;
    op.allows_bf16 = store_type(pass->store) == TYPE_BF16;
    op_matmul(pass_stream(pass), op);
}

static inline Buf pass_hidden(const Pass *pass, int layer) {
    return buf_at(pass->hidden, MIN(layer, pass->last_hidden) * pass->hidden_stride);
}

/* Whether the token table's rows go through a layer whose backward pass reads them. */
static inline bool pass_keeps_embedded(const Pass *pass) {
    return pass->model->project_in.outputs || pass->model->embedding_norm.width;
}

/* Whether the block's forward pass is redone. A pass that is alone still has its last tape. */
static inline bool pass_recomputes(const Pass *pass, int layer) {
    return pass->recompute && (pass->stash || layer < pass->model->config.layers - 1);
}

/* Whether the residual stream after the last block, and its gradient, have a row for each pick
 * instead of each token. What goes by token rules that out: dropout, the routers' loss, and the
 * blocks' own inputs. */
static inline bool pass_narrows(const Pass *pass) {
    BatchSize size = pass->batch.size;
    return size.picks > 0 && size.picks < size.tokens && pass->dropout[DROP_RESIDUAL] == 0 &&
           pass->adapter_dropout == 0 && !pass->balances && !pass->model->config.layer_input_width;
}

static inline Arena pass_tape(const Pass *pass, int layer) {
    Arena tape = pass->tapes;
    tape.used = pass->tape_starts[layer];
    return tape;
}

static inline bool pass_generates(const Pass *pass) {
    return pass->kind == PASS_PREFILL || pass->kind == PASS_DECODE;
}

static inline KvCache pass_kv_cache(const Pass *pass, int layer) {
    size_t before = pass->model->blocks[layer].cache_before.per_slot * pass->cache.slot_count;
    return (KvCache){buf_at(pass->cache.slots, before), pass->cache.slot_count, pass->page_table};
}

/* For a state that starts `offset` floats into its block's. */
static inline Scan pass_scan(const Pass *pass, int layer, size_t offset) {
    const Model *model = pass->model;
    Scan scan = {pass->batch.size.tokens, pass->batch.size.spans, pass->batch.spans,
                 .slots = pass->state_slots};
    offset += model->blocks[layer].cache_before.per_state;
    if (pass_generates(pass))
        scan.cache = (StateCache){pass->cache.states + offset, model->cache.per_state};
    return scan;
}

/* From rows of this width for each token to those for each pick; and back, for a gradient. */
void pass_pick(const Pass *pass, int width, Buf tokens, Buf picks);
void pass_spread(const Pass *pass, int width, Buf picks, Buf tokens);

/* `site` tells apart the uses of one place within a model. */
Dropout pass_dropout(const Pass *pass, DropoutPlace place, int site);

/* trunk.c. Starts the store's pass, and has it prefetch all that the trunk and the head will fetch.
 * `fused` says that head_both() will run. */
void passes_prefetch(Passes passes, bool fused);
/* From the batch's tokens to the residual stream after the last block. */
void passes_forward(Passes passes);
/* One of Model.trunk: of that, or of the way back from d_hidden. */
void passes_forward_unit(Passes passes, int unit);
void passes_backward_unit(Passes passes, int unit, bool fused);
/* After the head's backward pass of each. */
void passes_end_head(Passes passes, int index);

/* head.c. Forward fills `outputs`; backward reads `derivatives` and fills d_hidden. Where the
 * derivatives are known beforehand, head_both() does the two with each logit computed once. */
void head_forward(const Pass *pass);
void head_backward(const Pass *pass);
void head_both(const Pass *pass);
void head_prefetch(const Pass *pass, bool fused);
/* A tied table's gradient sums each micro-batch's head and then its lookup. Passes that train
 * together keep that order: all but the first leave the table out of their head's backward pass,
 * and this computes their logits again for it. */
void head_table_gradient(const Pass *pass, bool fused);
void head_table_prefetch(const Pass *pass);
/* For decoding: fills `logits` for every token. */
void head_logits(const Pass *pass);
