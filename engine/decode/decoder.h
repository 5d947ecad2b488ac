/* One rank's decoding on the device: its memory, and the pass that decodes a token.
 * A whole token, from the embedding to the draw, is the same ops with the same arguments for as
 * long as the lanes stay the same, so a device may record it once and replay it. */
#pragma once

#include "engine/decode/scheduler.h"
#include "engine/internal.h"

/* The inputs of a decoding step, in one run of an arena. */
typedef struct {
    Lane *lanes;
    int32_t *ids, *positions, *state_slots;
    int32_t *page_table;
} DecodeInputs;

typedef struct {
    const Engine *engine;
    StopTokens stops;
    const AnswerListener *listener; /* or NULL */
    Text spelled;                   /* scratch for the stop strings */
    Scheduler scheduler;            /* its lanes are those of `host` */
    DecodeInputs host, device;
    int longest;      /* see AttentionDecodeOp */
    Draw *draws;      /* [lanes, limit] */
    Draw *host_draws; /* [ranks, lanes, limit] */
    Cache cache;
    Arena pinned_rest, device_rest; /* what is left for a pass */
} Decoder;

/* Generation needs few activations, so offloaded weights borrow the arena if the plan allows it.
 * Otherwise they are streamed: fetched for every token. */
static inline bool decoder_pins_weights(const Engine *engine) {
    return engine_weights_offloaded(engine) && !engine->options.memory.streams_generation;
}

static inline bool decoder_streams_weights(const Engine *engine) {
    return engine_weights_offloaded(engine) && !decoder_pins_weights(engine);
}

/* Of the KV cache, with the recurrent states. */
size_t decoder_cache_bytes(const Engine *engine);

Decoder decoder_carve(const Engine *engine, Arena pinned, Arena device);
/* Of a decoder whose arenas only count: their sizes with its largest pass of decoding. */
ArenaSizes decoder_needs(const Decoder *decoder);

/* The cache has this page beyond the pool's, for keys that nothing reads. */
static inline int decoder_spare_page(const Decoder *decoder) {
    return decoder->scheduler.pool.size;
}

/* A pass over the cache that lacks only its batch and its arrays. */
Pass decoder_pass(const Decoder *decoder, PassKind kind);
void decoder_run_trunk(Pass *pass);

/* After the scheduler has changed its lanes: the first before their prefixes are filled, and the
 * second after. It gives each lane that has yet to start any recurrent state of its prompt. */
void decoder_send_lanes(Decoder *decoder);
void decoder_fork_states(Decoder *decoder);
/* `age` counts the tokens queued since the lanes were sent. */
void decoder_queue_token(const Decoder *decoder, int age);
/* For a rank with nothing to compute: serves the other ranks' pass over sharded weights. */
void decoder_idle_pass(const Decoder *decoder, PassKind kind);
