/* A model's repository on the Hub: its routes, and what its refusals mean for the user. */
#pragma once

#include "base/json.h"
#include "data/hub/cache.h"
#include "data/hub/http.h"

typedef struct {
    const HubSettings *settings;
    const char *name;
    Http *http;
    cJSON *description;
    const char *commit; /* the head of the main branch; it lies in `description` */
} Remote;

/* Asks what the repository holds now. Close it whether or not this succeeds. */
MUST_USE Status remote_open(Remote *remote, const HubSettings *settings, const char *name);
void remote_close(Remote *remote);

bool remote_has(const Remote *remote, const char *file);

/* Brings `file` into the snapshot that `cache` has selected, downloading only the bytes it lacks.
 */
MUST_USE Status remote_fetch(const Remote *remote, const Cache *cache, const char *file);
