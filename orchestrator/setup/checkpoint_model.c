#include "orchestrator/setup/checkpoint_model.h"

#include <stdio.h>

#include "orchestrator/output/checkpoint.h"
#include "orchestrator/output/output.h"

/* The first that a checkpoint has is the one that its folder stands for. */
static const struct Part {
    const char *name, *key; /* for users, and in the checkpoint */
    const char *prefix;     /* of PPO's flags for it */
    bool scorer;
} parts[] = {
    {"model", "model", "", false},         {"reward_model", "reward_model", "", true},
    {"actor", "actor", "actor_", false},   {"critic", "critic", "critic_", true},
    {"actor_ema", "ema", "actor_", false},
};

static bool is_checkpoint(const char *folder) {
    return folder_has(folder, CHECKPOINT_STATE) && folder_has(folder, CHECKPOINT_SUMS) &&
           !folder_has(folder, "config.json");
}

/* Sets the folder, and *wanted to what follows it in `name`. */
static Status split_name(CheckpointModel *model, const char *name, const char **wanted) {
    const char *last = basename(name);
    *wanted = NULL;
    if (is_checkpoint(name))
        return path_format(&model->folder, "%s", name);
    TRY(path_format(&model->folder, "%.*s", (int)MAX(0, last - name - 1), name));
    if (*model->folder.text && !path_is_folder(name) && is_checkpoint(model->folder.text))
        *wanted = last;
    else
        *model->folder.text = '\0';
    return OK;
}

static Status find_part(CheckpointModel *model, const char *wanted, const struct Part **found) {
    char present[96] = "";
    for (*found = parts; *found < parts + COUNT_OF(parts); ++*found) {
        TRY(path_format(&model->file, "%s/%s" CHECKPOINT_TENSORS, model->folder.text,
                        (*found)->key));
        if (!path_is_file(model->file.text))
            continue;
        if (!wanted || strcmp(wanted, (*found)->name) == 0)
            return OK;
        size_t used = strlen(present);
        snprintf(present + used, sizeof present - used, "%s%s", used ? ", " : "", (*found)->name);
    }
    if (!*present)
        return FAIL(ERR_INPUT, "it has no *" CHECKPOINT_TENSORS "; copy the checkpoint again");
    return FAIL(ERR_INPUT, "it has no \"%s\"; its models are: %s", wanted, present);
}

/* `section` is "flags", for those that were given, or "terms". NULL if it is not there. */
static const char *setting(const cJSON *state, const char *section, const char *prefix,
                           const char *flag) {
    char key[64];
    snprintf(key, sizeof key, "--%s%s", prefix, flag);
    return cJSON_GetStringValue(json_member(json_member(state, section), key));
}

static const char *role_setting(const cJSON *state, const char *section, const struct Part *part,
                                const char *flag) {
    const char *own = setting(state, section, part->prefix, flag);
    return own ? own : setting(state, section, "", flag);
}

/* Release 0.1.0 names the models only in the run.json of the checkpoint's run. */
static Status read_start_from_run(CheckpointModel *model, const struct Part *part) {
    Path run;
    cJSON *manifest;
    TRY(path_join(&run, model->folder.text, "../.."));
    if (!folder_has(run.text, MANIFEST_FILE))
        return OK;
    TRY(json_load(run.text, MANIFEST_FILE, &manifest));
    const cJSON *entry =
        cJSON_GetArrayItem(json_member(manifest, "models"), strcmp(part->key, "critic") == 0);
    const char *source = cJSON_GetStringValue(json_member(entry, "source"));
    Status status = path_format(&model->start, "%s", source ? source : "");
    cJSON_Delete(manifest);
    return status;
}

static Status read_older(CheckpointModel *model, const struct Part *part) {
    const cJSON *state = model->state, *flags = json_member(state, "flags");
    const char *start = role_setting(state, "flags", part, "model_name_or_path");
    const char *rank = role_setting(state, "terms", part, "lora_dim");
    const char *digest = role_setting(state, "terms", part, "model_name_or_path");
    const char *template = setting(state, "terms", "", "chat_template");
    model->has_lora = rank && strcmp(rank, "0") != 0 && strcmp(part->key, "ema") != 0;
    if (digest && strncmp(digest, "#1:", 3) == 0 && !json_member(flags, "--reward_class"))
        model->base_digest = strtoull(digest + 3, NULL, 16);
    model->chat_template = setting(state, "flags", "", "chat_template");
    if (!flags && template && strcmp(template, "none") != 0)
        model->chat_template = template;
    model->chat_template_kwargs = setting(state, "flags", "", "chat_template_kwargs");
    model->system_prompt = setting(state, "flags", "", "system_prompt");
    if (json_member(flags, "--add_eot_token")) {
        const char *token = setting(state, "flags", "", "eot_token");
        model->eot_token = token ? token : "<|endoftext|>";
    }
    model->score_position = flags ? setting(state, "terms", "", "score_position") : "end_of_turn";
    if (strcmp(part->key, "reward_model") != 0) /* a critic's is that of its start */
        model->score_position = NULL;
    return start ? path_format(&model->start, "%s", start) : read_start_from_run(model, part);
}

static Status read_record(CheckpointModel *model, const cJSON *record) {
    const char *start = "", *digest = "0";
    TRY(json_get_string(record, "start", &start));
    TRY(json_get_string(record, "base_digest", &digest));
    TRY(json_get_bool(record, "began_from_checkpoint", &model->began_from_checkpoint));
    TRY(json_get_bool(record, "replaces_adapter", &model->replaces_adapter));
    TRY(json_get_double(record, "lora_scale", &model->masters.lora_scale));
    TRY(json_get_int(record, "base_bits", &model->masters.base_bits));
    TRY(json_get_int(record, "end_token", &model->masters.end_token));
    TRY(json_get_int(record, "pad_token_id", &model->pad));
    TRY(json_get_string(record, "score_position", &model->score_position));
    model->has_lora = json_member(record, "lora_scale") != NULL;
    model->masters.other_scales = json_member(record, "other_lora_scales");
    model->base_digest = strtoull(digest, NULL, 16);
    model->special_tokens = json_member(record, "special_tokens");
    model->templates = json_member(record, "chat_templates");
    bool sound = cJSON_IsObject(model->templates) && cJSON_IsArray(model->special_tokens);
    for (const cJSON *t = sound ? model->templates->child : NULL; t; t = t->next)
        sound &= cJSON_IsString(t) && *t->string && !strchr(t->string, '/');
    for (const cJSON *t = sound ? model->special_tokens->child : NULL; t; t = t->next)
        sound &= cJSON_IsString(t);
    if (!sound)
        return FAIL(ERR_INPUT, "its \"chat_templates\" or its \"special_tokens\" are malformed");
    return path_format(&model->start, "%s", start);
}

/* A pipeline's earlier step may have moved into its place since. A relative name is from a working
 * folder that is not recorded, but the run's own folder usually lies below that. */
static Status locate_start(CheckpointModel *model) {
    Path place, above;
    if (!*model->start.text || path_is_folder(model->start.text))
        return OK;
    TRY(output_final_path(model->start.text, &place));
    if (*place.text == '/' || !realpath(model->folder.text, above.text)) {
        model->start = place;
        return OK;
    }
    for (char *slash; (slash = strrchr(above.text, '/')) && slash > above.text;) {
        *slash = '\0';
        TRY(path_join(&place, above.text, model->start.text));
        if (path_is_folder(place.text)) {
            model->start = place;
            break;
        }
    }
    return OK;
}

static Status read_state(CheckpointModel *model, const char *wanted, bool verify) {
    const struct Part *part;
    TRY(checkpoint_verify(model->folder.text, CHECKPOINT_STATE));
    TRY(json_load(model->folder.text, CHECKPOINT_STATE, &model->state));
    TRY(checkpoint_check_format(model->state));
    TRY(find_part(model, wanted, &part));
    TRY(verify ? checkpoint_verify(model->folder.text, basename(model->file.text)) : OK);
    TRY(json_get_int(model->state, "step", &model->step));
    const char *type = setting(model->state, "terms", "", "dtype");
    for (DataType t = 0; type && t < TYPE_COUNT; t++)
        model->type = strcmp(type, type_names[t]) == 0 ? t : model->type;
    model->masters.type = model->type;
    model->scorer = part->scorer;
    model->pad = model->masters.end_token = -1;
    const cJSON *record = json_member(json_member(model->state, "models"), part->key);
    TRY(record ? read_record(model, record) : read_older(model, part));
    return locate_start(model);
}

Status checkpoint_model_open(CheckpointModel *model, const char *name, bool verify) {
    const char *wanted;
    TRY(split_name(model, name, &wanted));
    Status status = *model->folder.text ? read_state(model, wanted, verify) : OK;
    return AT(status, "the checkpoint %s", model->folder.text);
}

void checkpoint_model_close(CheckpointModel *model) {
    cJSON_Delete(model->state);
    model->state = NULL;
}
