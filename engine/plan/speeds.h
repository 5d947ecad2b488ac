/* How fast this machine's cores and drive are at a run's work, from a short measurement of the
 * real ops in about the model's shapes. All figures are seconds for one unit of work. */
#pragma once

#include "engine/engine.h"

/* For a multiply-add. */
typedef struct {
    double forward, input_gradient, weight_gradient;
    double decoding, further_lane; /* for a weight: with one lane, and for each lane more */
} ProductSpeeds;

typedef struct {
    ProductSpeeds blocks, head;
    double adapter, adapter_backward;     /* for an element of its input or its output */
    double attention, attention_backward; /* for a query's element and a position that it sees */
    double pointwise;                     /* for an element that a product has made */
    double logit;                         /* forward; the backward pass takes about as long */
    double update;                        /* for a parameter */
    double memory;                        /* for a byte that no cache holds */
} OpSpeeds;

typedef struct {
    double read, write; /* for a byte */
} DriveSpeeds;

/* Of a micro-batch. */
typedef struct {
    int tokens, outputs;
    int length; /* of a text */
    int lanes;  /* the most that could be decoded together */
} UsualBatch;

/* On the CPU, before the engine is reserved. It takes at most about `room` bytes, gives them back,
 * and lasts from milliseconds for a tiny model to about a second. */
MUST_USE Status speeds_measure_ops(const Engine *engine, UsualBatch batch, size_t room,
                                   OpSpeeds *speeds);

/* Through a swap of its own, of at most so many bytes, in the folder or its nearest parent. */
MUST_USE Status speeds_measure_drive(const char *folder, AioConfig config, uint64_t bytes,
                                     size_t room, DriveSpeeds *speeds);
