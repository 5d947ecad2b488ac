/* A model as a family reads it from config.json: its sizes, and a list of blocks, each with a
 * description of its own. These are plain values, and the strings in them are constants. */
#pragma once

#include "engine/device/ops.h"

typedef struct Family Family;
typedef struct Mixer Mixer;
typedef struct FeedForward FeedForward;

enum { MAX_LAYERS = 256, MAX_HEADS = 4096, MAX_ROTARIES = 2, MOST_FUSED = 4 };

/* The places where a family may apply dropout. */
typedef enum { DROP_EMBEDDING, DROP_ATTENTION, DROP_RESIDUAL, DROP_PLACES } DropoutPlace;

/* Most families have only the first table, whatever a layer's window. */
enum { NO_ROTARY = -1, ROTARY_FULL, ROTARY_SLIDING };

/* Of a block's keys and values; see parts/kv_sharing.h. */
typedef enum { KV_OWN, KV_LENT, KV_BORROWED } KvSource;

typedef struct {
    Heads heads;
    int window;               /* 0 for none */
    int rotary;               /* an index into ModelConfig.rotaries, or NO_ROTARY */
    AttentionScoring scoring; /* without sinks, which are weights */
    /* NULL, or the modules that norm the queries and the keys before they are turned. */
    const char *query_norm, *key_norm;
    bool norms_span_heads; /* those take a token's heads together, and not one by one */
    bool interleaved;      /* the one `in` module holds each head's query, key and value together */
    bool gated;        /* the first `in` module holds each head's query and a gate for its output */
    const char *sinks; /* NULL, or the name of the tensor with each query head's */
    bool norms_values; /* by a norm without a gain */
    bool keys_as_values; /* before their norms; there is no third `in` module */
    KvSource kv;         /* a block that borrows has only the queries' module and norm */
} AttentionConfig;

/* In these two, the strings are whole names of tensors, but for the norm's, which is a module. */
typedef struct {
    int channels, taps;
    const char *filter, *bias; /* NULL for no bias */
} ConvolutionConfig;

typedef struct {
    DeltaHeads heads;
    int taps;
    const char *filter, *log_rates, *step_biases, *norm;
} DeltaConfig;

typedef struct {
    int width;
    Activation activation;
    float alpha, limit; /* if not 0, the gated activation is a ClampedGluOp with these */
} MlpConfig;

/* The block's MLP, if it has a width, is a shared expert beside these. */
typedef struct {
    int experts, chosen; /* of the mixture, and by each token */
    bool renormalise;    /* see Routing */
    MlpConfig expert;
    const char *router, *in, *out; /* the last two are stacks, with a matrix for each expert */
    bool has_biases;               /* in all three */
    bool transposed;               /* the files hold the experts' matrices [in, out] */
    const char *shared_gate;       /* NULL, or the module whose sigmoid weighs the shared expert */
} MixtureConfig;

enum { MAX_AUX_LOSS_COEF = 1000 };

/* The modules of one of a block's branches, by their names in the files. What is NULL does not
 * exist. block.c shows where each norm stands. */
typedef struct {
    const char *norm;
    const char *in[MOST_FUSED], *out; /* several `in` are fused, in this order, into one matrix */
    const char *output_norm, *sum_norm;
    bool in_bias, out_bias;
} BranchConfig;

/* The mixer lets a token read earlier ones, and the feed-forward takes each token alone. */
typedef struct {
    const Mixer *mixer;
    const FeedForward *feed_forward;
    BranchConfig mixing, feeding;
    BranchConfig injecting; /* a third, for the block's own input; see parts/layer_input.c */
    const char *scalar;     /* NULL, or the tensor by which the block's output is multiplied */
    bool parallel;          /* the first two read the block's input */

    /* Each part reads its own. */
    AttentionConfig attention;
    ConvolutionConfig convolution;
    DeltaConfig delta;
    MlpConfig mlp;
    MixtureConfig mixture;
} BlockConfig;

/* How the files hold their matrices. Zeroed, they are not quantized. */
typedef struct {
    bool present, by_bitsandbytes;
    int fp8_block[2];         /* the rows and columns that share a scale, if the config says */
    DataType linear, experts; /* the quantized type to expect of each, if there is one */
} SavedQuantization;

typedef struct {
    const Family *family;
    int vocabulary, context, layers;
    int added_rows;        /* of the vocabulary, which the files lack */
    int width;             /* of the residual stream */
    int embedding_width;   /* of the token table and the head; projected when it is not `width` */
    int layer_input_width; /* 0 unless each block has an input of its own */
    BlockConfig blocks[MAX_LAYERS];

    NormKind norm;
    float epsilon;
    bool zero_centred_norms; /* they multiply by 1 + gain */
    bool final_norm;
    bool tied;                   /* the head is the token table */
    float embedding_scale;       /* on the rows of the token table */
    bool rounds_embedding_scale; /* to the weights' type */
    float residual_scale;        /* on what each branch adds to the residual stream */
    float logit_scale;
    float logit_cap; /* see Logits; no family has both */

    Rotary rotaries[MAX_ROTARIES]; /* a table that no block uses has a width of 0 */
    int position_offset;           /* in a table of positions, the row for position 0 */

    double aux_loss_coef; /* of the routers' loss (balance.h); 0 unless the config turns it on */
    float dropout[DROP_PLACES];
    char score_position[24]; /* as a scorer that Quartet saved records it; otherwise empty */
    bool from_upstream;      /* DeepSpeed-Chat saved it */
    bool has_version;        /* Quartet saved it, and recorded its release */
    bool from_release_0_1;   /* which did not, but put a tab after each colon */
    int pad;                 /* pad_token_id; -1 for none */
    double init_deviation;
    SavedQuantization saved;
    StopTokens stops; /* every eos_token_id of the two files */
} ModelConfig;

/* The parts, from parts/. */
extern const Mixer attention_mixer, short_convolution_mixer, delta_rule_mixer;
extern const FeedForward layer_input_feed_forward, mlp_feed_forward, mixture_feed_forward;
