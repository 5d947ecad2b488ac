/* The run fingerprint: all that decides a run's result, each entry under the name by which a user
 * knows it. Checkpoints and run.json hold it as "terms", so that a resumed run can say what has
 * changed. The rows of cli/flags/table.c give most entries. The trainers add what only the run
 * knows: digests of data and weights, and the values that defaults came to.
 *
 * Names and the spelling of values are part of the checkpoint's format. An entry that has to be
 * spelled another way takes a new name. */
#pragma once

#include "base/json.h"
#include "orchestrator/setup/dataset.h"
#include "orchestrator/setup/run.h"
#include "orchestrator/train/sampler.h"

typedef struct {
    const char *name, *value;
    bool must_match;
} FlagValue;

/* The command line, for checkpoints and run.json. Zeroed, it says nothing. */
typedef struct {
    const char *json;        /* members of an object: the flags that a resumed run inherits */
    const FlagValue *values; /* of each flag that decides results, set or not */
    int count;
    const char *settings; /* an object with every flag's value, or null where the run chooses */
    /* Writes config.yaml, into a folder that has the run's run.json. */
    Status (*save_config)(void *context, const char *folder);
    void *context;
} FlagRecord;

typedef struct {
    char name[96], value[96];
    bool must_match; /* a checkpoint's tensors or place in the data mean nothing under another */
} FingerprintEntry;

/* Zeroed, it is empty. A failure sticks. */
typedef struct {
    FingerprintEntry *items;
    size_t count, capacity;
    Status status;
} Fingerprint;

/* Of two with one name, the first counts. */
PRINTF_LIKE(4)
void fingerprint_add(Fingerprint *fingerprint, bool must_match, const char *name,
                     const char *format, ...);
void fingerprint_add_number(Fingerprint *fingerprint, const char *name, double value);
void fingerprint_add_tokens(Fingerprint *fingerprint, const char *name, const TokenList *ids);
void fingerprint_add_chat(Fingerprint *fingerprint, const char *name, const Chat *chat);
/* The rows must have kept them. */
void fingerprint_add_columns(Fingerprint *fingerprint, const Rows *rows);
/* Those of every trainer, once the run has been planned. */
void fingerprint_add_run(Fingerprint *fingerprint, const Run *run, const Dataset *data,
                         const Sampler *sampler);
/* Each flag that decides results, and has no entry yet. It comes after all others. */
void fingerprint_add_flags(Fingerprint *fingerprint, const FlagRecord *flags);
void fingerprint_free(Fingerprint *fingerprint);

/* Appends the members of a JSON object. */
void fingerprint_write(const Fingerprint *fingerprint, Text *json);
/* Warns of each that differs from the object `saved`, or fails if one of them is binding. */
MUST_USE Status fingerprint_compare(const Fingerprint *fingerprint, const cJSON *saved,
                                    bool finished);
