/* Containers: how a file holds its records. What a record means is the business of shape.h. */
#pragma once

#include "base/json.h"

/* Takes each record in turn, with the line it starts on. The record is only lent. */
typedef struct {
    Status (*accept)(void *context, const cJSON *record, size_t line);
    void *context;
} RecordSink;

/* Tells the container by `contents`, never by `path`, and gives its records to `sink`. A container
 * that is recognised but not read is refused by name. */
MUST_USE Status container_read(Str contents, const char *path, RecordSink sink);
