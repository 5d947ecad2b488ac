/* A language model as a GGUF file for llama.cpp. */
#pragma once

#include "engine/stored_model.h"
#include "engine/weights/formats/gguf.h"

/* Adds the model's keys and tensors to `header`, which has the tokenizer's, and writes the file. It
 * appears whole or not at all. Matrices get `type`, and all else is in fp32. What llama.cpp would
 * compute otherwise than we do is refused before any weight is read. */
MUST_USE Status gguf_write_model(const StoredModel *stored, GgufHeader *header, GgufType type,
                                 const char *path);
