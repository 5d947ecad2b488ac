/* What a checker's program or server is sent; docs/rewards.md has the two protocols. */
#pragma once

#include "base/rollout.h"
#include "data/examples/encoder.h"
#include "reward/checker_options.h"

typedef struct {
    const CheckerOptions *options;
    const Encoder *policy;
    Text *json;  /* is appended to */
    Text *words; /* scratch, which is left empty */
} Request;

/* A program's line, for the episode's latest turn. */
MUST_USE Status request_write_line(Request request, const Episode *episode);
/* A server's body, for those of the episodes that are open. */
MUST_USE Status request_write_body(Request request, const Episode *episodes, int count);

/* An episode's `columns`. The caller owns *row. */
MUST_USE Status row_parse(Str columns, cJSON **row);
