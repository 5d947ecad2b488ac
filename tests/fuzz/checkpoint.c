/* A tiny PPO run resumes from its own checkpoint, which the input has changed, and takes a step.
 * Its models are opened too. The checksums are made to fit the changes. The input holds files with
 * these names:
 *
 *   state.json      members, which replace the checkpoint's; if it is no object, the whole file
 *   *.safetensors   an offset (from the end if negative), a newline, and bytes to put there
 *   metrics.jsonl   the whole file
 *   CHECKSUMS       lines to put before the true ones */
#include "orchestrator/output/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli/cli.h"
#include "engine/device/check.h"
#include "engine/stored_model.h"
#include "orchestrator/setup/model_folder.h"
#include "tests/fuzz/fuzz.h"

enum { STATE, ACTOR, CRITIC, METRICS, SUMS, FILES = SUMS };

static const char *const NAMES[] = {CHECKPOINT_STATE,
                                    "actor.state.safetensors",
                                    "critic.state.safetensors",
                                    "metrics.jsonl",
                                    "CHECKSUMS",
                                    NULL};

static const char *const SETTING[][2] = {
    {"config.json", "{\"model_type\": \"llama\", \"vocab_size\": 3, \"hidden_size\": 4, "
                    "\"intermediate_size\": 4, \"num_hidden_layers\": 1, "
                    "\"num_attention_heads\": 1, \"max_position_embeddings\": 16}"},
    {"tokenizer.json", "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"c\": 2}, \"merges\": []}}"},
    {"tokenizer_config.json", "{\"eos_token\": \"c\"}"},
    {"rows.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"ab\"}\n{\"prompt\": \"b\"}\n"},
};

/* The linker puts this in place of the kernels' check, which takes longer than the whole run. */
__typeof__(device_check) __wrap_device_check;
Status __wrap_device_check(Device *device, int first_round, int rounds) {
    (void)device, (void)first_round, (void)rounds;
    return OK;
}

static void write_setting(const char *folder) {
    for (size_t i = 0; i < COUNT_OF(SETTING); i++)
        fuzz_put(folder, SETTING[i][0], str_from(SETTING[i][1]));
}

static Status train(const char *folder, const char *output) {
    Path rows;
    TRY(path_join(&rows, folder, "rows.jsonl"));
    write_setting(folder);
    /* clang-format off */
    const char *words[] = {
        "ppo", "--actor_model_name_or_path", folder, "--critic_model_name_or_path", folder,
        "--data_path", rows.text, "--output_dir", output, "--random_init", "--resume",
        "--device=cpu", "--threads=1", "--dtype=fp16", "--max_steps=2", "--save_steps=1",
        "--kl_target=1", "--max_prompt_seq_len=4", "--max_answer_seq_len=2",
        "--per_device_generation_batch_size=2", "--per_device_training_batch_size=2"};
    /* clang-format on */
    return cli_run((Words){(char **)words, COUNT_OF(words)});
}

static void read_from(const char *folder, const char *name, Text *contents) {
    Path path;
    REQUIRE(path_join(&path, folder, name) == OK && file_read(path.text, contents) == OK);
}

/* The files after the first step. They are made once. */
static const Text *sound_files(void) {
    static Text files[FILES];
    if (!files[STATE].bytes) {
        const char *folder = fuzz_folder(NAMES, str_from(""));
        Path output, saved;
        REQUIRE(path_join(&output, folder, "out") == OK && train(folder, output.text) == OK);
        REQUIRE(checkpoint_path(output.text, 1, &saved) == OK);
        for (int i = 0; i < FILES; i++)
            read_from(saved.text, NAMES[i], &files[i]);
    }
    return files;
}

static void merge(cJSON *object, const cJSON *changes) {
    for (const cJSON *change = changes->child; change; change = change->next) {
        cJSON *member = cJSON_GetObjectItemCaseSensitive(object, change->string);
        if (cJSON_IsObject(member) && cJSON_IsObject(change) && change->child)
            merge(member, change);
        else
            REQUIRE(json_set(object, change->string, cJSON_Duplicate(change, true)) == OK);
    }
}

static void change_state(Text *state, Str change) {
    cJSON *sound = cJSON_Parse(state->bytes), *changes = cJSON_Parse(change.bytes);
    char *merged = NULL;
    if (cJSON_IsObject(changes)) {
        merge(sound, changes);
        merged = cJSON_Print(sound);
    }
    text_clear(state);
    text_append(state, merged ? str_from(merged) : change);
    free(merged);
    cJSON_Delete(changes);
    cJSON_Delete(sound);
}

static void change_file(int which, Text *file, Str change) {
    if (which == STATE) {
        change_state(file, change);
    } else if (which == METRICS) {
        text_clear(file);
        text_append(file, change);
    } else {
        long place = strtol(fuzz_take_until(&change, "\n").bytes, NULL, 10) % (long)file->length;
        size_t offset = place < 0 ? file->length + place : (size_t)place;
        memcpy(file->bytes + offset, change.bytes, MIN(change.length, file->length - offset));
    }
}

static void write_checkpoint(const Text *sound, const char *changes, const char *output) {
    Text file = {0}, change = {0};
    Path partial, saved;
    REQUIRE(checkpoint_begin(output, &partial) == OK);
    for (int i = 0; i < FILES; i++) {
        text_append(&file, text_str(&sound[i]));
        if (folder_has(changes, NAMES[i])) {
            read_from(changes, NAMES[i], &change);
            change_file(i, &file, text_str(&change));
        }
        fuzz_put(partial.text, NAMES[i], text_str(&file));
        text_clear(&file);
        text_clear(&change);
    }
    REQUIRE(checkpoint_commit(output, partial.text, 1) == OK);
    if (folder_has(changes, NAMES[SUMS])) {
        REQUIRE(checkpoint_path(output, 1, &saved) == OK);
        read_from(changes, NAMES[SUMS], &file);
        read_from(saved.text, NAMES[SUMS], &file);
        fuzz_put(saved.text, NAMES[SUMS], text_str(&file));
    }
    text_free(&file);
    text_free(&change);
}

/* The base is given, so that no name in the input is looked up. A refusal is no fault. */
static void open_as_model(const char *base, const char *output, const char *part, HeadKind head) {
    ModelFolder model = {0};
    StoredModel stored = {0};
    Path saved, name;
    LoadOptions load = {.score_position = AUTO, .base = base};
    REQUIRE(checkpoint_path(output, 1, &saved) == OK && path_join(&name, saved.text, part) == OK);
    if (model_folder_open(&model, name.text, &load, false) == OK) {
        EngineOptions options =
            model_folder_engine(&model, &(Run){.options = &(RunOptions){.seed = 0}}, part, head, 1);
        if (stored_model_open(&stored, &options) == OK)
            REQUIRE(weights_type(&stored.source, &stored.model) < TYPE_COUNT);
    }
    stored_model_close(&stored);
    model_folder_close(&model);
}

Status fuzz_checkpoint(Str input) {
    const Text *sound = sound_files();
    const char *folder = fuzz_folder(NAMES, input);
    Path output;
    TRY(path_join(&output, folder, "out"));
    write_checkpoint(sound, folder, output.text);
    write_setting(folder);
    open_as_model(folder, output.text, "actor", HEAD_TOKENS);
    open_as_model(folder, output.text, "critic", HEAD_SCALAR);
    return train(folder, output.text);
}
