/* What engine.c, forward.c and generate.c share. */
#pragma once

#include "engine/engine.h"
#include "engine/model/pass.h"

struct Engine {
    Runtime *runtime;
    EngineOptions options; /* `training` points to the copy below */
    Training training;
    Model model;
    WeightSource source; /* open until the engine has loaded */
    bool has_score;
    Store *store;

    AdamW adamw;
    int skipped, skipped_in_a_row;
};

/* A pass that lacks only its batch and its arrays. */
Pass engine_pass(const Engine *engine, PassKind kind);

/* The most that a micro-batch can hold, given its longest group and the most tokens in all. */
BatchSize engine_largest_batch(const Engine *engine, int longest_group, int64_t most_tokens);

/* Packs the sequences in `pinned`, and queues the copy to a batch in `device`. Arenas that only
 * count need no sequences. */
Batch engine_send_batch(Engine *engine, BatchSize size, Sequences sequences, Packing packing,
                        Arena *pinned, Arena *device);

/* Each adds its file's needs to the runtime's plan. */
void engine_plan_passes(Engine *engine);
void engine_plan_generation(Engine *engine);
