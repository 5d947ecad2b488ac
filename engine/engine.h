/* One model, wherever its tensors live. An engine turns sequences into one number a position, and
 * derivatives of those numbers into an update. What the numbers mean is the roles' business.
 *
 * Creating an engine checks its files and takes little memory, so a run creates them all, plans
 * (plan/plan.h), and then loads each. From then on nothing here allocates, except to save.
 *
 * With several ranks, all make the same calls with the same arguments, and get the same results.
 * The engine divides the work, so a role never knows how many there are. */
#pragma once

#include "base/rollout.h"
#include "engine/decode/stop_strings.h"
#include "engine/optim/adamw.h"
#include "engine/weights/weights.h"

typedef struct Engine Engine;

enum { DROPOUT_OF_CONFIG = -1, AUX_LOSS_OF_CONFIG = -1 };

typedef struct {
    Schedule schedule;
    double weight_decay;
    double dropout;            /* wherever the family has any; or DROPOUT_OF_CONFIG */
    double adapter_rate;       /* the peak for LoRA's factors */
    const OptimizerRule *rule; /* NULL for the default; read only by engine_create() */
    Lora lora;
    PeftSettings peft;    /* in place of that */
    double aux_loss_coef; /* of a language model's routers; or AUX_LOSS_OF_CONFIG */
    bool dropout_chosen;  /* so a saved config says it, even if it is 0 */
    bool train_pad_row;   /* even where the family does not */
    Optim optim;
} Training;

/* See model_add_end_row(). */
typedef struct {
    bool wanted; /* if there is LoRA, and the model has not learned the token */
    int32_t token;
    int32_t like; /* the row starts as this token's */
    bool is_eos;  /* of the tokenizer */
} EndRow;

/* While weights or gradients are offloaded, micro-batches go through the model together, so that a
 * unit is fetched once for all of them. Each of the first four makes that take less memory. */
typedef struct {
    int room_halvings; /* of the device's room for their activations; the last leaves none */
    bool swaps;        /* beside a GPU, the rest of those go to the swap and not to the host */
    int halvings;      /* of the micro-batches that go together */
    bool rereads;      /* the head's table and the experts are fetched for each use */
    bool spares_swap;  /* the drive has no room for activations */
    bool fills_budget; /* that room may be larger than what offloading has freed */
} LayerMajor;

enum { ROOM_HALVINGS = 4, LAYER_MAJOR_HALVINGS = 5 };

/* What trades memory for time, and never changes a result. */
typedef struct {
    Placement placement;
    bool recompute;          /* activation checkpointing */
    bool streams_generation; /* offloaded weights are read for each token, not pinned for a rollout
                              */
    LayerMajor layer_major;
} MemoryOptions;

/* The largest calls that an engine must serve. */
typedef struct {
    int longest_group;   /* the tokens of one group of sequences; 0 if it only generates */
    int shortest_group;  /* 0 for any */
    int64_t most_tokens; /* of one call; 0 for any number */
} CallSizes;

/* Gets each token of a lone answer as it is drawn, but for the one that ends it. By returning
 * false it cuts the answer off there. It needs a world of one rank. */
typedef struct {
    bool (*on_token)(void *context, int32_t id);
    void *context;
} TokenCallback;

typedef struct {
    const char *name;   /* for messages, such as "actor" */
    const char *folder; /* both are borrowed */
    HeadKind head;
    DataType type;
    int bits; /* 4 or 8 to quantize the matrices that it does not train; otherwise 0 */
    Initialisation initialisation;
    double temperature; /* of log-probabilities and sampling; 0 is greedy, with log-probs at 1 */

    CallSizes calls;
    int64_t update_tokens;    /* of one call that trains, if that is fewer; otherwise 0 */
    RolloutLimits samples;    /* of a call's neighbours that answer one prompt; zeroed if none do */
    RolloutLimits generation; /* a rank decodes `episodes` together; 0 if it never generates */
    TokenCallback callback;   /* optional, and only if that is 1 */
    SampleFilter filter;
    StopStrings stop_strings;
    /* These size the KV cache. Episodes that exceed them wait for its pages. */
    int usual_prompt;     /* few prompts are longer; 0 for the longest */
    int common_prompt;    /* all prompts start with the same so many tokens */
    int distinct_prompts; /* among a rank's episodes of one call; 0 for any number */

    const Training *training; /* NULL for a frozen model */
    MemoryOptions memory;
    bool only_planned; /* it will never load, so the folder needs only its config */

    const char *adapter; /* NULL, or the folder of a PEFT adapter to merge as the weights load */
    bool keeps_adapter;  /* see engine_keeps_adapter() */
    int tokens;          /* the tables grow, if they have fewer rows */
    EndRow end_row;
    /* Both are optional, and outlive it. The first loads the same base and freezes all of it, so
     * its weights serve both; an engine that has one does not generate, and trains only LoRA if
     * anything. The second is what a frozen engine's engine_update_ema() averages. */
    const Engine *base_owner, *ema_source;
} EngineOptions;

/* Whether the adapter stays beside its base instead, as factors from which any training goes on.
 * Only one that peft_obstacle() allows may be asked to. */
static inline bool engine_keeps_adapter(const EngineOptions *options) {
    return options->keeps_adapter && !options->ema_source &&
           !options->initialisation.checkpoint.file &&
           (!options->training || options->training->peft.on);
}

MUST_USE Status engine_create(Runtime *runtime, const EngineOptions *options, Engine **engine);
/* Reserves, unless engine_reserve() has. */
MUST_USE Status engine_load(Engine *engine);
/* Accepts NULL. */
void engine_destroy(Engine *engine);

/* For the planner. */
typedef struct {
    StoreNeeds store;
    ArenaSizes inference, training; /* the first covers evaluation and generation */
    size_t file_piece_bytes;        /* on the host, to load and to save */
    uint64_t swapped_activations;
    int groups_per_pass; /* of the longest, in a micro-batch on each rank */
    int train_together;  /* micro-batches */
} EngineNeeds;

EngineNeeds engine_needs(const Engine *engine);
SharedNeeds engine_shared_needs(EngineNeeds needs);
/* Of one rank, for a call of so many full micro-batches that trains, or else evaluates. The
 * update's own is left out. */
SwapTraffic engine_traffic(const Engine *engine, bool trains, int micro_batches);
/* Until it is reserved. */
void engine_set_memory_options(Engine *engine, MemoryOptions memory);
/* Likewise: changes generation.episodes. */
void engine_set_lanes(Engine *engine, int lanes);
MUST_USE Status engine_reserve(Engine *engine);

const EngineOptions *engine_options(const Engine *engine);
const Model *engine_model(const Engine *engine);
/* False for a scalar head that started at zero. */
bool engine_has_score(const Engine *engine);
/* Whether a training pass gives other outputs than an evaluation. */
bool engine_drops_out(const Engine *engine);
/* Of the routers' auxiliary loss (model/balance.h); 0 if the engine has none. */
double engine_aux_loss_coef(const Engine *engine);
/* Of the weights that it starts from. */
uint64_t engine_fingerprint(const Engine *engine);

/* The outputs of one group of sequences, end to end. */
typedef struct {
    int first; /* the index of its first sequence */
    const float *outputs;
    float *derivatives; /* of the loss by each output; zero, for a role that trains to set */
} GroupOutputs;

/* A role's side of a pass. `read` is called for each group, in order. */
typedef struct {
    void (*read)(void *context, GroupOutputs group);
    void *context;
    /* If not 0, this is every derivative, whatever `read` sets: the head's two passes then fuse. */
    float slope;
} Objective;

MUST_USE Status engine_evaluate(Engine *engine, Sequences sequences, Objective objective);
/* Adds to the gradient. `weight` is the loss's in its update, so 1 unless there are several. The
 * role's derivatives hold it already; the engine gives it to the routers' auxiliary loss. */
MUST_USE Status engine_train(Engine *engine, Sequences sequences, Objective objective,
                             double weight);

/* Until either is reserved. The teacher is frozen, and a call has at most so many outputs. */
void engine_set_teacher(Engine *student, Engine *teacher, int64_t most_outputs);
/* The teacher reads the sequences, and keeps what it needs to give its distribution at each output.
 */
MUST_USE Status engine_teach(Engine *teacher, Sequences sequences);
/* On those same sequences, an output is then the student's divergence from it (see DivergenceOp),
 * over the rows that both their tables have. */
MUST_USE Status engine_evaluate_divergence(Engine *student, Sequences sequences, double beta,
                                           Objective objective);
MUST_USE Status engine_train_divergence(Engine *student, Sequences sequences, double beta,
                                        Objective objective);

typedef struct {
    double gradient_norm; /* before clipping */
    double rate, loss_scale;
    double aux_loss; /* the routers', before its coefficient; 0 if it is not in force */
    bool vetoed;     /* the caller may set it, to drop a finite gradient too */
} Update;

/* An update is two calls. The first waits for the gradient. The second queues the clipped AdamW
 * step; or, if the norm is not finite, drops the gradient, and fails when that keeps happening
 * and no lower loss scale is left to try. */
MUST_USE Status engine_measure(Engine *engine, Update *update);
MUST_USE Status engine_update(Engine *engine, Update update);
/* Instead of engine_update(), for a gradient that was only to be measured. No update is counted. */
void engine_drop_gradient(Engine *engine);
/* Waits for the step, which otherwise overlaps whatever another engine does next. */
MUST_USE Status engine_settle(Engine *engine);
int engine_skipped_updates(const Engine *engine);

/* Moves the weights, which are fp32, this share of the way to its ema_source's. */
MUST_USE Status engine_update_ema(Engine *ema, double share);

/* Hears once of each episode, on every rank, in an order that depends on scheduling: of this rank's
 * as they end, while others are decoded, and then of the rest. It may not call an engine. */
typedef struct {
    Status (*on_answer)(void *context, Episode *episode);
    void *context;
} AnswerListener;

/* Gives each episode an answer of at most generation.answer_length tokens, with its log-probs and
 * entropies. An answer depends on its prompt and its key, and not on the other episodes. The
 * listener may be NULL. */
MUST_USE Status engine_generate(Engine *engine, Rollout *rollout, StopTokens stops,
                                const AnswerListener *listener);

typedef struct {
    int32_t terminator, pad; /* see ConfigChanges */
    uint64_t shard_bytes;
    bool as_torch;              /* pytorch_model.bin, as DeepSpeed-Chat writes it */
    int vocabulary;             /* if not 0, a scorer's table is cut or filled up to so many rows */
    const char *score_position; /* see ConfigChanges */
    StopTokens stops;           /* likewise */
} SaveOptions;

/* Writes the weights and the configs into a folder that exists, and has no weights. All ranks but
 * one pass NULL for it. */
MUST_USE Status engine_save(Engine *engine, const char *folder, SaveOptions options);

/* Likewise for an engine with LoRA: all that it has trained, as a PEFT adapter for `base`. */
MUST_USE Status engine_save_adapter(Engine *engine, const char *folder, const PeftBase *base,
                                    const char *score_position);

/* With its tensors, all that an engine has come to hold by training. */
typedef struct {
    int applied; /* updates; a skipped one does not count */
    int skipped, skipped_in_a_row;
    LossScale loss_scale;
} Progress;
Progress *engine_progress(Engine *engine);

/* The tensors: masters and moments of what is trained, or an EMA's weights; no bytes for other
 * engines. As above, one rank has the folder. Rank 0 reads for all, after engine_load(). */
uint64_t engine_state_bytes(const Engine *engine);
MUST_USE Status engine_write_state(Engine *engine, const char *folder, const char *file);
MUST_USE Status engine_read_state(Engine *engine, const char *path);

/* One of engine_model()'s tensors, in fp32 and in the layout of the files. */
MUST_USE Status engine_export(Engine *engine, const Tensor *tensor, StoreView view, float *values);
