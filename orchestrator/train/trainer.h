/* What the trainers of one model have in common: all but the loss and the log lines. */
#pragma once

#include "orchestrator/settings.h"
#include "orchestrator/train/loop.h"

typedef struct Trainer Trainer;

/* How one trainer differs from the others. */
typedef struct {
    TrainerKind kind;
    ExampleKind examples;
    const char *saving_message; /* printed before the model is saved */
    /* Adds the gradient of one update's loss to the engine. */
    Status (*learn)(Trainer *trainer, Sequences sequences, double *loss);
    /* Records a "loss" on the held-out rows. `epoch` is the one that has just ended, 0 at the
     * start, or -1 for --eval_interval. */
    Status (*evaluate)(Trainer *trainer, int steps, int epoch);
    bool has_reference;
    /* Optional: once the steps are known, it may take memory in `context`, and enlarge the calls.
     */
    Status (*prepare)(Trainer *trainer, CallSizes *calls);
    void *context;
} TrainerSpec;

struct Trainer {
    TrainingRun run;
    const TrainerSpec *spec;
    const LossOptions *loss;
    Dataset data;
    ModelFolder model;
    int limit; /* of a text's tokens */
    Sampler sampler;
    Engine *engine;
    Sequence *sequences; /* room for one step's */
    double epoch_loss;   /* summed over its steps so far */
    BestModel best;

    /* DPO's and KTO's. */
    ModelFolder ref_model;
    Engine *ref;
    /* One for each sequence of a step, or of the evaluation. */
    double *ref_sums;
    Sequence *spare_sequences;
};

/* Checks the input and plans. Then, unless the run only plans, it trains and saves. */
MUST_USE Status trainer_run(const Settings *settings, const TrainerSpec *spec);
