/* Fuzz targets: each gives arbitrary bytes to one parser, uses what it accepts as the program
 * would, and aborts if a promise of the parser's header is broken. */
#pragma once

#include "base/file.h"
#include "base/json.h"

/* Gives the parser's verdict. */
typedef Status FuzzTarget(Str input);

FuzzTarget fuzz_arrow, fuzz_checker, fuzz_checkpoint, fuzz_config, fuzz_jinja, fuzz_parquet,
    fuzz_pickle, fuzz_rows, fuzz_safetensors, fuzz_tokenizer, fuzz_xlsx, fuzz_yaml;

/* Also requires that a refusal comes with a message, and that no file is left open. */
Status fuzz_run(FuzzTarget *target, Str input);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_abort(const char *file, int line, const char *condition);

/* Each empties this process's scratch folder, and puts the input there. */

/* Gives the path of the one file. */
const char *fuzz_file(const char *name, Str input);

/* Gives the folder. The input holds its files as `tail -v -n +1` prints them, each after a line
 * "==> name <==". Files with other names than `names`, which ends with NULL, are dropped. */
const char *fuzz_folder(const char *const *names, Str input);

/* Writes one more file, in a folder that exists. */
void fuzz_put(const char *folder, const char *name, Str contents);

/* Takes from `rest` all up to the first `mark`, and drops the mark. */
Str fuzz_take_until(Str *rest, const char *mark);
