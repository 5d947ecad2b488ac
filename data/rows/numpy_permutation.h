/* The shuffle that decides which rows DeepSpeed-Chat gives to each stage. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Fills order[count] as numpy.random.RandomState(seed).permutation(count) does. */
void numpy_permutation(uint32_t seed, size_t *order, size_t count);
