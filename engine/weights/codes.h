/* Between a matrix's values, their codes and scales, and the blocks that products read. */
#pragma once

#include "engine/weights/formats/coded.h"

/* As bitsandbytes does it. NF4 has a scale for every 64 elements, wherever the rows end, and 8 bits
 * one for each row. `values` are whole rows that start a block, and are spoilt. `plain` is the type
 * that they are rounded to first, as transformers does when it loads them. */
void codes_choose(Codes codes, DataType type, float *values, size_t count, size_t width,
                  DataType plain);

void codes_widen(float *values, Codes codes, DataType type, size_t count);

/* Makes each value that of its code. The arguments are those of codes_choose(). */
MUST_USE Status codes_round(DataType type, float *values, size_t count, size_t width,
                            DataType plain);

/* `count` is whole blocks. */
void blocks_pack(void *blocks, Codes codes, DataType type, size_t count);
void blocks_widen(float *values, void *blocks, DataType type, size_t count);
