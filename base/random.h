/* Counter-based random numbers. There is no generator state: a number is a function of a key, and a
 * key is derived from the seed and from whatever names the draw (purpose, step, row, position). So
 * batching, threads and placement cannot change what is drawn. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/inline.h"

/* The first thing derived from a seed, so that no two uses share numbers. Append only. */
typedef enum {
    RANDOM_WEIGHTS = 1,
    RANDOM_ORDER,
    RANDOM_HOLD_OUT,
    RANDOM_DROPOUT,
    RANDOM_SAMPLING,
    RANDOM_EVALUATION,
    RANDOM_MINIBATCHES,
    RANDOM_UNSUPERVISED,
    RANDOM_AUTHOR,
} RandomPurpose;

/* The finaliser of SplitMix64: a bijection in which every bit affects every other. */
KERNEL_INLINE uint64_t random_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
}

/* The key of the `index`-th thing under `key`. */
KERNEL_INLINE uint64_t random_derive(uint64_t key, uint64_t index) {
    return random_mix(random_mix(key) + (index + 1) * 0x9E3779B97F4A7C15);
}

/* In [0, 1). */
KERNEL_INLINE double random_uniform(uint64_t key) {
    return (double)(key >> 11) * 0x1p-53;
}

double random_normal(uint64_t key);

/* Fills order[count] with a permutation of 0 .. count - 1. */
void random_permutation(uint64_t key, size_t *order, size_t count);

/* A key for a run of bytes. */
uint64_t random_hash(uint64_t key, const void *bytes, size_t size);
