/* A tensor's moments in 8 bits, as a checkpoint holds them: U8 [blocks, 260], where a row is a
 * MomentBlock. A block is 256 neighbours in the store's layout, so the rows follow that. */
#pragma once

#include "engine/weights/pieces.h"

Shape moment_file_shape(const Tensor *tensor);

/* `buffer` is from piece_buffer_create(). `file` and `files` are NULL on all ranks but the first.
 */
MUST_USE Status moment_file_write(const Tensor *tensor, Store *store, StoreView view, void *buffer,
                                  FileWriter *file);
MUST_USE Status moment_file_read(const Tensor *tensor, Store *store, StoreView view, void *buffer,
                                 const TensorFiles *files, const char *name, World *world);
