/* The cases of the op check for products with quantized weights. */
#pragma once

#include "engine/device/trial.h"

void quantized_product_case(Trial *trial, Stream *stream, int variant);
void quantized_expert_case(Trial *trial, Stream *stream, int variant);
