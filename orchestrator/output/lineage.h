/* Where a model came from, in the words of its card. Each card passes on its first base and the
 * training so far to the cards of the models that start from it, wherever the folder has moved. */
#pragma once

#include "orchestrator/setup/model_folder.h"

#define EARLIER_LINE "- **Earlier:** "
#define METHOD_LINE "- **Method:** "

/* A model or a data set, as far as others may know it: of a local path, only the last name. */
typedef struct {
    char text[NAME_MAX + 1];
    bool on_hub;
} PublicName;

/* `local` says that it was a path here, whatever it looks like. */
PublicName public_name(const char *name, bool local);
/* Of a name on the Hub, or an absolute path. A run's adapter is known by the run. */
MUST_USE Status public_model_name(const char *name, PublicName *shown);

typedef struct {
    PublicName base; /* the first */
    Text lines;      /* the card's, on that base and on the training since */
} Lineage;

/* Of a model that starts from `start`. Free `lines` on failure too. */
MUST_USE Status lineage_trace(Lineage *lineage, const ModelFolder *start);
