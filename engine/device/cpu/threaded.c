/* Ops whose plain form is as fast as one thread gets, divided among the threads. */
#include <omp.h>

#include "engine/device/cpu/kernels.h"

enum { WORTH_THREADS_BYTES = 256 << 10, PAGE = 4096 };

typedef struct {
    size_t first, count;
} Share;

/* The calling thread's, in whole units but for the last. */
static Share share_of(size_t total, size_t unit) {
    size_t each = CEIL_DIV(total, omp_get_num_threads() * unit) * unit;
    size_t first = MIN(total, omp_get_thread_num() * each);
    return (Share){first, MIN(each, total - first)};
}

static void copy(Stream *stream, const CopyOp *op) {
#pragma omp parallel if (op->bytes >= WORTH_THREADS_BYTES)
    {
        Share own = share_of(op->bytes, PAGE);
        if (own.count > 0)
            reference_copy(stream, &(CopyOp){op->direction, (char *)op->to + own.first,
                                             (const char *)op->from + own.first, own.count});
    }
}

static void zero(Stream *stream, const ZeroOp *op) {
#pragma omp parallel if (op->bytes >= WORTH_THREADS_BYTES)
    {
        Share own = share_of(op->bytes, PAGE);
        if (own.count > 0)
            reference_zero(stream, &(ZeroOp){(char *)op->data + own.first, own.count});
    }
}

static void angles(Stream *stream, const AnglesOp *op) {
#pragma omp parallel if (op->tokens * op->rotary.width >= 1024)
    {
        Share own = share_of(op->tokens, 1);
        AnglesOp part = *op;
        part.tokens = (int)own.count;
        part.positions += own.first;
        part.angles += own.first * op->rotary.width;
        if (part.text_lengths)
            part.text_lengths += own.first;
        reference_angles(stream, &part);
    }
}

static void cache_store(Stream *stream, const CacheStoreOp *op) {
    size_t row = heads_qkv_width(op->heads);
#pragma omp parallel if (op->tokens * row * sizeof(float) >= WORTH_THREADS_BYTES)
    {
        Share own = share_of(op->tokens, 1);
        CacheStoreOp part = *op;
        part.tokens = (int)own.count;
        part.qkv = buf_at(op->qkv, own.first * row);
        if (part.lanes)
            part.lanes += own.first;
        else
            part.slots += own.first;
        reference_cache_store(stream, &part);
    }
}

void install_threaded(Device *device) {
    device->ops.copy = copy;
    device->ops.zero = zero;
    device->ops.angles = angles;
    device->ops.cache_store = cache_store;
}
