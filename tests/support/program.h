/* Runs the built program as a user would: from a shell, in the scratch folder, with the Hub off
 * and QUARTET_VERBOSE on. */
#pragma once

#include "base/json.h"
#include "tests/support/support.h"

#define EXAMPLES SOURCE_DIR "/scripts/examples"

/* It lasts until the next command. */
typedef struct {
    int exit;
    const char *out, *err;
} Outcome;

/* Runs a line in bash, with pipefail. `quartet` is the program, and `no` is that of checks.sh. */
PRINTF_LIKE(1) Outcome shell(const char *format, ...);
/* The same, but every command of the line must succeed, as under `set -e`. */
PRINTF_LIKE(1) Outcome succeed(const char *format, ...);

void assert_failed(Outcome outcome, int exit, const char *cause);
/* The same, before any training. */
void assert_refused(Outcome outcome, int exit, const char *cause);

/* Skips the test without MPI, and otherwise lets it use mpirun. */
void need_mpi(void);

/* Writes a folder with no weights: a two-layer config, and the tokenizer whose 257 tokens are the
 * bytes and EOS. So a text has as many tokens as bytes. */
void write_model(const char *name, const char *family, int context);

/* Each of these parses JSON lines into an array, which lasts until the program ends. */
const cJSON *json_lines(const char *text);
/* The lines of one event in `folder`/metrics.jsonl. */
const cJSON *events(const char *folder, const char *event);

/* A negative index counts from the end. Both fail if the line or its key is missing. */
const cJSON *member_at(const cJSON *lines, int index, const char *key);
double number_at(const cJSON *lines, int index, const char *key);
