/* The "quantization_config" of a model that was saved quantized. */
#pragma once

#include <cjson/cJSON.h>

#include "engine/model/architecture.h"

/* Refuses other methods by name. */
MUST_USE Status quantization_config_read(const cJSON *json, SavedQuantization *saved);
