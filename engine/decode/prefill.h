/* The passes that put prompts into the KV cache.
 *
 * Where it can, a prefill goes on from what the cache holds: each token is a lane of decoding's
 * attention. It then takes a long prompt in chunks, and skips the pages that a prompt shares.
 * Otherwise it takes whole prompts through the attention of training. */
#pragma once

#include "engine/decode/decoder.h"

/* Of a decoder whose arenas only count: their sizes with the largest such pass. */
ArenaSizes prefill_needs(const Decoder *decoder);

/* Queues one micro-batch of the scheduler's unfilled prefixes, once decoder_send_lanes() has given
 * them their addresses. */
MUST_USE Status prefill_some(Decoder *decoder);
