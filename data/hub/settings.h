/* The environment variables that Hugging Face's own tools read. */
#pragma once

#include "base/file.h"

#define HUB_IS_OFFLINE "the Hugging Face Hub cannot be reached while %s is set"
#define NO_TOKEN_VARIABLE "HF_HUB_DISABLE_IMPLICIT_TOKEN"

typedef struct {
    Path cache;
    const char *offline;  /* the variable that forbids requests, or NULL */
    Text endpoint;        /* with no slash at its end */
    Text token;           /* empty, or fit for a header */
    Path token_source;    /* the variable or file that gave it, for messages */
    bool withholds_token; /* by NO_TOKEN_VARIABLE, so `token` is empty */
    bool hides_progress;

    const char *ca_bundle, *ca_folder; /* NULL leaves libcurl's own */

    /* How long a server may stay silent. */
    long metadata_seconds, download_seconds;
} HubSettings;

/* Free the settings whether or not this succeeds. */
MUST_USE Status hub_settings_read(HubSettings *settings, bool for_data_set);
void hub_settings_free(HubSettings *settings);
