#include "orchestrator/output/checkpoint.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "data/formats/data_files.h"

#define NAME "step-%06d"
#define PARTIAL CHECKPOINTS_FOLDER "/.partial"
#define SUMS CHECKPOINT_SUMS

static Status step_path(const char *all, int step, Path *folder) {
    char name[32];
    snprintf(name, sizeof name, NAME, step);
    return path_join(folder, all, name);
}

Status checkpoint_path(const char *output, int step, Path *folder) {
    Path all;
    TRY(path_join(&all, output, CHECKPOINTS_FOLDER));
    return step_path(all.text, step, folder);
}

/* -1 unless the name is just as checkpoint_path() spells it. */
static int step_named(const char *name) {
    char canonical[32];
    long step = strncmp(name, "step-", 5) == 0 ? strtol(name + 5, NULL, 10) : -1;
    snprintf(canonical, sizeof canonical, NAME, (int)step);
    return step >= 0 && strcmp(name, canonical) == 0 ? (int)step : -1;
}

static Status count_step(void *context, const char *all __attribute__((unused)), const char *name) {
    StepRange *found = context;
    int step = step_named(name);
    if (step > found->above && step < found->below) {
        found->oldest = found->count++ ? MIN(found->oldest, step) : step;
        found->newest = MAX(found->newest, step);
    }
    return OK;
}

Status checkpoint_steps(const char *output, int above, int below, StepRange *found) {
    Path all;
    *found = (StepRange){above, below, 0, -1, -1};
    TRY(path_join(&all, output, CHECKPOINTS_FOLDER));
    return folder_visit(all.text, count_step, found);
}

static Status check_own(void *context __attribute__((unused)), const char *all, const char *name) {
    Path folder;
    TRY(path_join(&folder, all, name));
    if (step_named(name) < 0 || folder_has(folder.text, SUMS) ||
        folder_has(folder.text, CHECKPOINT_STATE))
        return OK;
    return FAIL(ERR_USAGE,
                "%s is no checkpoint of Quartet's, and would be replaced; move it, or choose "
                "another --output_dir",
                folder.text);
}

Status checkpoint_check_own(const char *output) {
    Path all;
    TRY(path_join(&all, output, CHECKPOINTS_FOLDER));
    return folder_visit(all.text, check_own, NULL);
}

Status checkpoint_newest(const char *output, int limit, int *step) {
    StepRange found;
    Status status = checkpoint_steps(output, -1, limit, &found);
    *step = found.newest;
    return status;
}

Status checkpoint_find_in(const char *folder, Path *newest) {
    StepRange found = {-1, INT_MAX, 0, -1, -1};
    TRY(folder_visit(folder, count_step, &found));
    if (found.count > 0)
        return step_path(folder, found.newest, newest);
    TRY(checkpoint_steps(folder, -1, INT_MAX, &found));
    return found.count > 0 ? checkpoint_path(folder, found.newest, newest) : OK;
}

/* A line of CHECKSUMS. */
static Status add_sum(Text *sums, const char *folder, const char *name) {
    Path path;
    FileSum sum;
    TRY(path_join(&path, folder, name));
    TRY(file_sum(path.text, &sum));
    text_printf(sums, "%08" PRIx32 " %" PRIu64 " %s\n", sum.crc, sum.bytes, name);
    return text_status(sums);
}

/* `listed` ends with a newline, which is overwritten. */
static Status verify_line(const char *folder, char *listed, size_t length, Text *actual) {
    listed[length - 1] = '\0';
    const char *name = strrchr(listed, ' ');
    if (!name || strchr(name, '/'))
        return FAIL(ERR_INPUT, "%s/" SUMS " has a line that names no file", folder);
    if (!folder_has(folder, name + 1))
        return FAIL(ERR_INPUT, "%s/%.96s is missing, though " SUMS " lists it", folder, name + 1);
    text_clear(actual);
    TRY(add_sum(actual, folder, name + 1));
    if (actual->length != length || memcmp(actual->bytes, listed, length - 1) != 0)
        return FAIL(ERR_INPUT, "%s/%s does not have the size and the checksum that " SUMS " lists",
                    folder, name + 1);
    return OK;
}

static bool names_file(Str line, const char *name) {
    Str own = str_from(name);
    return line.length > own.length && str_ends_with(line, own) &&
           line.bytes[line.length - own.length - 1] == ' ';
}

/* The state is listed last, so a list that has lost its end shows. */
Status checkpoint_verify(const char *folder, const char *only) {
    Text sums = {0}, actual = {0};
    Path path;
    Status status;
    TRY(path_join(&path, folder, SUMS));
    TRY_GOTO(file_read(path.text, &sums));
    if (!str_ends_with(text_str(&sums), str_from(" " CHECKPOINT_STATE "\n")) ||
        strlen(sums.bytes) != sums.length)
        TRY_GOTO(FAIL(ERR_INPUT, "%s is incomplete", path.text));
    for (size_t at = 0, length; at < sums.length; at += length) {
        length = strcspn(sums.bytes + at, "\n") + 1;
        if (!only || names_file((Str){sums.bytes + at, length - 1}, only))
            TRY_GOTO(verify_line(folder, sums.bytes + at, length, &actual));
    }
done:
    text_free(&sums);
    text_free(&actual);
    return status;
}

Status checkpoint_check_format(const cJSON *state) {
    const char *format = "";
    int version = 0;
    TRY(json_get_string(state, "format", &format));
    if (strcmp(format, CHECKPOINT_FORMAT) != 0)
        return FAIL(ERR_INPUT, "it is no checkpoint of Quartet's");
    TRY(json_get_int(state, "version", &version));
    if (version <= 0)
        return FAIL(ERR_INPUT, "\"version\" is missing or out of range");
    if (version > CHECKPOINT_VERSION)
        return FAIL(ERR_INPUT,
                    "its format is version %d, and this program reads up to %d; upgrade it",
                    version, CHECKPOINT_VERSION);
    return OK;
}

Status checkpoint_read_newest(const char *output, bool only_state, int *step, Text *json) {
    for (*step = INT_MAX;;) {
        Path folder, state;
        TRY(checkpoint_newest(output, *step, step));
        if (*step < 0)
            return OK;
        TRY(checkpoint_path(output, *step, &folder));
        Status status = checkpoint_verify(folder.text, only_state ? CHECKPOINT_STATE : NULL);
        if (status != ERR_INPUT) {
            TRY(status);
            TRY(path_join(&state, folder.text, CHECKPOINT_STATE));
            text_clear(json);
            return file_read(state.text, json);
        }
        if (!only_state)
            log_warning("the checkpoint of step %d is damaged: %s", *step, status_message());
    }
}

Status checkpoint_set_aside(const char *output, int step) {
    Path folder, aside;
    TRY(checkpoint_path(output, step, &folder));
    TRY(path_format(&aside, "%s.damaged", folder.text));
    TRY(folder_remove(aside.text));
    TRY(path_rename(folder.text, aside.text));
    log_note("the damaged checkpoint is now %s, which may be removed", aside.text);
    return OK;
}

Status checkpoint_begin(const char *output, Path *partial) {
    TRY(path_join(partial, output, PARTIAL));
    TRY(folder_remove(partial->text));
    return folder_create(partial->text);
}

static Status write_sums(const char *partial) {
    FileList names = {0};
    Text sums = {0};
    Status status;
    TRY_GOTO(folder_list_files(partial, &names));
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.paths[i], CHECKPOINT_STATE) != 0)
            TRY_GOTO(add_sum(&sums, partial, names.paths[i]));
    TRY_GOTO(add_sum(&sums, partial, CHECKPOINT_STATE));
    TRY_GOTO(file_write(partial, SUMS, text_str(&sums)));
done:
    file_list_free(&names);
    text_free(&sums);
    return status;
}

Status checkpoint_commit(const char *output, const char *partial, int step) {
    Path folder;
    TRY(write_sums(partial));
    TRY(checkpoint_path(output, step, &folder));
    return path_rename(partial, folder.text);
}

static Status keep_if_foreign(void *kept, const char *folder, const char *name) {
    Path from, to;
    if (strcmp(name, SUMS) == 0 || strcmp(name, CHECKPOINT_STATE) == 0 ||
        strcmp(name, "metrics.jsonl") == 0 || fnmatch("*" CHECKPOINT_TENSORS, name, 0) == 0)
        return OK;
    TRY(path_join(&from, folder, name));
    TRY(path_join(&to, kept, name));
    TRY(folder_create(kept));
    return path_rename(from.text, to.text);
}

/* Each goes by way of the partial one's name, so that none is ever seen half removed. The oldest
 * goes first. */
Status checkpoint_prune(const char *output, int above, int kept) {
    Path partial, folder, users;
    TRY(path_join(&partial, output, PARTIAL));
    for (StepRange found;;) {
        TRY(folder_remove(partial.text));
        TRY(checkpoint_steps(output, above, INT_MAX, &found));
        if (found.count <= kept)
            return OK;
        TRY(checkpoint_path(output, found.oldest, &folder));
        TRY(path_format(&users, "%s.kept", folder.text));
        if (!path_is_link(folder.text))
            TRY(folder_visit(folder.text, keep_if_foreign, users.text));
        TRY(path_rename(folder.text, partial.text));
    }
}

Status checkpoint_remove_all(const char *output) {
    Path all;
    TRY(path_join(&all, output, CHECKPOINTS_FOLDER));
    if (path_is_link(all.text)) /* or they would pass for the next run's */
        return file_remove(output, CHECKPOINTS_FOLDER);
    TRY(checkpoint_prune(output, -1, 0));
    folder_remove_if_empty(all.text);
    return OK;
}
