/* The README.md of a saved model, with the Hub's front matter. It is meant to be published, so it
 * has only settings from a fixed list, and of a local path only the last name. */
#pragma once

#include "orchestrator/setup/model_folder.h"

typedef struct {
    const ModelFolder *start;
    HeadKind head;
    const cJSON
        *job; /* "trainer", and the members of run_state_write_job(); NULL if none trained it */
    const char *metrics_folder;
    int step;
    bool of_adapter;
} CardFacts;

MUST_USE Status model_card_write(const char *folder, CardFacts facts);
