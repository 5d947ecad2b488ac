/* Owns one model's weights, gradients and optimizer state.
 *
 * The store knows segments: flat arrays with no names or shapes. Model code borrows a part of one
 * for as long as it queues ops on it, and keeps no pointer. So where a tensor lives is known here
 * and nowhere else. Like an op, a fetch reports nothing: a failure shows at the next wait. */
#pragma once

#include "engine/runtime.h"

typedef struct {
    size_t size;    /* in elements */
    size_t decayed; /* this many at its start take weight decay */
} Segment;

typedef struct {
    int segment;
    size_t first, count;
} Extent;

typedef enum { ACCESS_WEIGHTS, ACCESS_GRADIENTS, ACCESS_BOTH } Access;

/* Device memory, from the extent's first element on. What was not asked for is NULL. */
typedef struct {
    Extent extent;
    Buf weights;
    float *gradients; /* to add to */
} Lease;

typedef enum {
    VIEW_WEIGHTS, /* what the model computes with */
    VIEW_MASTERS, /* fp32; the weights themselves if they are fp32 */
    VIEW_GRADIENTS,
    VIEW_FIRST_MOMENTS,
    VIEW_SECOND_MOMENTS,
    VIEW_COUNT,
} StoreView;

typedef struct Store Store;

/* Adds the store to the runtime's plan. It borrows `segments`. A store that is not `trained` has
 * weights only. */
MUST_USE Status store_create(Runtime *runtime, const Segment *segments, int count, DataType type,
                             bool trained, Store **store);
/* Allocates what was planned, all zero. The runtime must have reserved its arenas. */
MUST_USE Status store_reserve(Store *store);
void store_destroy(Store *store);

Lease store_fetch(Store *store, Extent extent, Access access);
void store_release(Store *store, Lease lease);

/* Between passes, to and from host arrays of extent.count floats. Writing sets the masters, and
 * the weights to their rounding. */
MUST_USE Status store_write(Store *store, Extent extent, const float *values);
MUST_USE Status store_read(Store *store, StoreView view, Extent extent, float *values);

MUST_USE Status store_gradient_norm(Store *store, double *norm);
/* Each queues its work and leaves the gradients at zero. */
void store_update(Store *store, AdamStep step);
void store_drop_gradients(Store *store);
