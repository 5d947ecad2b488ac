#include "engine/weights/moment_file.h"

#include <math.h>
#include <string.h>

Shape moment_file_shape(const Tensor *tensor) {
    return (Shape){2, {(int64_t)(tensor->extent.count / MOMENT_BLOCK), sizeof(MomentBlock)}};
}

/* A buffer for a piece in fp32 and its transpose has room for its blocks. */
static Extent blocks_at(const Tensor *tensor, size_t done) {
    Extent whole = tensor->extent;
    size_t most = CEIL_DIV(piece_at(tensor, 0).count, MOMENT_BLOCK) * MOMENT_BLOCK;
    return (Extent){whole.segment, whole.first + done, MIN(most, whole.count - done)};
}

static size_t bytes_of(size_t elements) {
    return elements / MOMENT_BLOCK * sizeof(MomentBlock);
}

static Status check_scales(const Tensor *tensor, const MomentBlock *blocks, size_t elements) {
    for (size_t i = 0; i < elements / MOMENT_BLOCK; i++)
        if (!isfinite(blocks[i].scale))
            return FAIL(ERR_NUMERIC, "the moments of %s are not finite; lower the learning rate",
                        tensor->name);
    return OK;
}

Status moment_file_write(const Tensor *tensor, Store *store, StoreView view, void *buffer,
                         FileWriter *file) {
    MomentBlock *blocks = buffer;
    for (size_t done = 0; done < tensor->extent.count;) {
        Extent extent = blocks_at(tensor, done);
        TRY(store_read_blocks(store, view, extent, blocks));
        TRY(check_scales(tensor, blocks, extent.count));
        if (file)
            TRY(file_writer_write(file, blocks, bytes_of(extent.count)));
        done += extent.count;
    }
    return OK;
}

static Status find_blocks(const TensorFiles *files, const char *name, Shape shape,
                          const StoredTensor **found) {
    const StoredTensor *stored = *found = tensor_files_find(files, name);
    if (stored && strcmp(stored->type_name, "U8") == 0 && shape_equal(stored->shape, shape))
        return OK;
    return FAIL(ERR_INPUT,
                "it has no U8 tensor %s of shape %s, so it is of another model, or was not saved "
                "under --optim adamw_8bit",
                name, shape_text(shape).text);
}

Status moment_file_read(const Tensor *tensor, Store *store, StoreView view, void *buffer,
                        const TensorFiles *files, const char *name, World *world) {
    MomentBlock *blocks = buffer;
    const StoredTensor *stored = NULL;
    if (files)
        TRY(find_blocks(files, name, moment_file_shape(tensor), &stored));
    for (size_t done = 0; done < tensor->extent.count;) {
        Extent extent = blocks_at(tensor, done);
        if (stored) {
            StoredFile file = files->files[stored->file];
            TRY(file_read_at(file.descriptor, file.path, stored->offset + bytes_of(done), blocks,
                             bytes_of(extent.count)));
        }
        world_broadcast(world, blocks, bytes_of(extent.count), 0);
        TRY(check_scales(tensor, blocks, extent.count));
        TRY(store_write_blocks(store, view, extent, blocks));
        done += extent.count;
    }
    return OK;
}
