#include "orchestrator/saving.h"

#include <math.h>
#include <stdio.h>

#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "orchestrator/model_writer.h"
#include "orchestrator/scorer.h"

#define FRESH ".saving"
#define ADAPTER "adapter"
/* An empty folder, from the first change to an earlier model's files until a save has ended. */
#define UNSETTLED ".replacing"

static bool is_unsettled(const char *folder) {
    Path mark;
    return path_join(&mark, folder, UNSETTLED) == OK && path_is_folder(mark.text);
}

static Status check_replaceable(const char *folder) {
    static const char *const names[] = {"config.json",
                                        "generation_config.json",
                                        "tokenizer.json",
                                        "tokenizer.model",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "chat_template.jinja"};
    if (weights_present(folder) || is_unsettled(folder))
        return OK;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (folder_has(folder, names[i]))
            return FAIL(ERR_USAGE,
                        "%s has a %s that saving would replace, and no model that it "
                        "belongs to; move it, or choose another --output_dir",
                        folder, names[i]);
    return OK;
}

static bool lies_within(const char *path, const char *folder) {
    Path inner, outer;
    if (!realpath(path, inner.text) || !realpath(folder, outer.text))
        return false;
    size_t length = strlen(outer.text);
    return strncmp(inner.text, outer.text, length) == 0 && strchr("/", inner.text[length]);
}

Status saving_check_folder(const char *output, const Source *source) {
    Path adapter = {""};
    if (output)
        TRY(path_join(&adapter, output, ADAPTER));
    if (output && (paths_are_same(output, source->folder.text) ||
                   paths_are_same(output, source->adapter.text) ||
                   lies_within(source->folder.text, adapter.text) ||
                   lies_within(source->adapter.text, adapter.text)))
        return FAIL(ERR_USAGE,
                    "the run starts from %s, and would save over it; choose another "
                    "--output_dir",
                    source->name);
    if (path_is_folder(adapter.text) && !folder_has(adapter.text, PEFT_CONFIG) &&
        !is_unsettled(output))
        return FAIL(ERR_USAGE,
                    "%s holds no adapter, and saving would replace it; move it, or choose another "
                    "--output_dir",
                    adapter.text);
    return output ? check_replaceable(output) : OK;
}

static void keep_first(void *output, Reading reading) {
    *(float *)output = reading.outputs[0];
}

Status saving_check_sane(Engine *engine, Sequences sample) {
    float output = NAN;
    TRY(engine_evaluate(engine, sequences_group(sample, 0), (Objective){keep_first, &output, 0}));
    if (!isfinite(output))
        return FAIL(ERR_NUMERIC,
                    "the %s has diverged, and its outputs are not finite, so nothing is "
                    "saved; lower the learning rate",
                    engine_options(engine)->name);
    return OK;
}

/* Saving the tokenizer again is what clears away the files of an earlier one. */
static Status change_places(const Source *source, int32_t pad, const char *fresh,
                            const char *folder) {
    Path adapter, mark;
    TRY(path_join(&adapter, folder, ADAPTER));
    TRY(path_join(&mark, folder, UNSETTLED));
    TRY(folder_create(mark.text));
    TRY(file_remove(folder, "config.json"));
    TRY(tokenizer_save(source->encoder.tokenizer, folder, pad));
    TRY(weights_remove(folder));
    TRY(folder_remove(adapter.text));
    TRY(files_move(fresh, ADAPTER, folder));
    TRY(files_move(fresh, "model*.safetensors*", folder));
    TRY(files_move(fresh, "pytorch_model.bin", folder));
    TRY(files_move(fresh, "generation_config.json", folder));
    TRY(files_move(fresh, "config.json", folder));
    TRY(folder_remove(fresh));
    return folder_remove(mark.text);
}

static Status write_folder(const Source *source, Engine *engine, const Settings *settings,
                           const char *folder) {
    Path fresh;
    TRY(path_join(&fresh, folder, FRESH));
    TRY(folder_remove(fresh.text));
    TRY(folder_create(fresh.text));
    Status status = model_write(source, engine, settings, fresh.text);
    if (status != OK) {
        folder_discard(fresh.text);
        return AT(status, "while saving %s", folder);
    }
    status =
        change_places(source, engine_model(engine)->head == HEAD_SCALAR ? scorer_pad(source) : -1,
                      fresh.text, folder);
    return AT(status, "the new model is in %s, and could not be moved up", fresh.text);
}

/* Rank 0 writes what the others send it. They wait for it, since a later step may read the folder.
 */
Status saving_write(const Source *source, Engine *engine, const Settings *settings,
                    const char *folder) {
    TRY(world_joined()->rank == 0 ? write_folder(source, engine, settings, folder)
                                  : model_write(source, engine, settings, NULL));
    world_barrier(world_joined());
    return OK;
}

Status saving_check_shared(const char *folder) {
    World *world = world_joined();
    char name[64] = "";
    if (world->size == 1)
        return OK;
    if (world->rank == 0) {
        snprintf(name, sizeof name, ".ranks-%ld-%ld", (long)getpid(), (long)time(NULL));
        Status status = folder_create(folder);
        TRY(AT(status, "--output_dir %s", folder));
        TRY(file_write(folder, name, str_from("")));
    }
    world_broadcast(world, name, sizeof name, 0);
    Tally blind = world_tally(world, folder_has(folder, name) ? -1 : world->rank);
    if (world->rank == 0)
        TRY(file_remove(folder, name));
    world_barrier(world);
    if (blind.most >= 0)
        return FAIL(
            ERR_USAGE,
            "rank %.0f does not see %s, where each step leaves its model for the next; pass "
            "an --output_dir that all nodes share",
            blind.most, folder);
    return OK;
}
