/* What a checkpoint's state.json says of each model, so that setup/checkpoint_model.h can make one
 * of its tensors. */
#pragma once

#include "orchestrator/setup/model_folder.h"

/* Appends the members of a JSON object. `model` is what the engine was made from. */
MUST_USE Status model_record_write(const ModelFolder *model, const Engine *engine, Text *json);
