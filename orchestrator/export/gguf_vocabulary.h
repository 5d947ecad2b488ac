/* A model's tokenizer and chat templates, as keys of a GGUF file. */
#pragma once

#include "engine/weights/formats/gguf.h"
#include "orchestrator/setup/model_folder.h"

/* llama.cpp has no interpreter for tokenizer.json, only a list of tokenizers that it knows. This
 * refuses one that is none of those. It adds the file's `name` too, which llama.cpp's tokenizer
 * reads. */
MUST_USE Status gguf_add_vocabulary(GgufHeader *header, const ModelFolder *model, const char *name);
