/* A model that stays in its files. It is converted a tensor at a time, and so needs no runtime,
 * whatever its size. */
#pragma once

#include "engine/engine.h"

/* Zeroed, it is closed. */
typedef struct {
    ConfigFiles config_files;
    Model model;
    WeightSource source;
} StoredModel;

/* Of the options it reads those that name the weights: folder, adapter, head, tokens and
 * initialisation. Close on failure too. */
MUST_USE Status stored_model_open(StoredModel *stored, const EngineOptions *options);
void stored_model_close(StoredModel *stored);

/* As engine_save(). */
MUST_USE Status stored_model_save(const StoredModel *stored, const char *folder, DataType type,
                                  SaveOptions options);
