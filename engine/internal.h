/* What the files behind engine.h share. */
#pragma once

#include "engine/engine.h"
#include "engine/model/pass.h"

struct Engine {
    Runtime *runtime;
    EngineOptions options; /* `training` points to the copy below */
    Training training;
    Model model;
    AdapterSize *adapter_sizes; /* see Lora.sizes */
    ConfigFiles config_files;
    WeightSource source; /* open until the engine has loaded, or for good if it has towers */
    uint64_t fingerprint;
    Naming naming; /* a save keeps that of the files */
    bool has_score;
    Store *store;
    bool reserved;

    AdamW adamw;
    Progress progress;
    double aux_loss; /* this rank's part of the coming update's */

    OutputKind output; /* of the call under way */
    float beta;
    const Engine *teacher; /* or NULL */
    /* A teacher's. Every rank has those of the whole call; see teacher.c. */
    void *features; /* pinned */
    size_t feature_rows;
};

/* A pass that lacks only its batch and its arrays. */
Pass engine_pass(const Engine *engine, PassKind kind);

/* Such a pass routes every token of every sequence, the last too, as transformers does. */
bool engine_balances(const Engine *engine, PassKind kind);
Packing engine_packing(const Engine *engine, PassKind kind);

static inline World *engine_world(const Engine *engine) {
    return engine->runtime->options.world;
}

/* It lasts until the next. */
static inline void engine_phase(const Engine *engine, const char *activity) {
    profile_phase(engine->runtime->profile, engine->options.name, activity);
}

/* Borrowed weights are where their owner has them. */
static inline Placement engine_placement(const Engine *engine) {
    Placement placement = engine->options.memory.placement;
    if (engine->options.base_owner) {
        Placement owners = engine->options.base_owner->options.memory.placement;
        placement.weights = owners.weights;
        placement.stage = owners.stage == 3 ? 3 : MIN(placement.stage, 2);
    }
    return placement;
}

/* Fails unless all ranks have this hash of a call's tokens. */
MUST_USE Status engine_check_input(const Engine *engine, uint64_t hash);

bool engine_weights_sharded(const Engine *engine);
/* Whether they have to be brought for each use: from another tier, or from other ranks. */
bool engine_weights_offloaded(const Engine *engine);

/* The most that a micro-batch of such calls can hold. */
BatchSize engine_largest_batch(const Engine *engine, CallSizes calls);
/* And one of this rank's part of the engine's own calls. */
BatchSize engine_largest_part(const Engine *engine);
/* The most tokens in that part of a call; 0 for any number. */
int64_t engine_own_tokens(const Engine *engine, PassKind kind);

/* Packs the sequences in `pinned`, and queues the copy to a batch in `device`. Arenas that only
 * count need no sequences. */
Batch engine_send_batch(const Engine *engine, BatchSize size, Sequences sequences, Packing packing,
                        Arena *pinned, Arena *device);

/* teacher.c. The first comes before a pass's arrays are carved, and the second once for passes that
 * run together. `own` is the pass's part of the call. */
void teacher_join_pass(const Engine *engine, Pass *pass, Sequences call, Sequences own);
void teacher_carve_table(const Engine *engine, Pass *pass, Arena *arena);
/* Once a teacher's pass has ended, on all ranks: `part` of the call was this one's. */
void teacher_share_features(const Engine *teacher, Sequences call, Sequences part, int rank);
size_t teacher_feature_bytes(const Engine *engine);

ArenaSizes engine_generation_needs(const Engine *engine);
ArenaSizes engine_ema_needs(const Engine *engine);
