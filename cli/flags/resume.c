#include "cli/flags/resume.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "cli/flags/commands.h"
#include "cli/flags/values.h"
#include "engine/comm/world.h"
#include "orchestrator/output/run_state.h"

/* What release 0.1.0 did, where that had no flag yet. Its checkpoints name no release. */
#define SPLITS_OF_0_1 "\"--legacy_splits\": true"
#define FLAGS_OF_0_1                                                                               \
    "{" SPLITS_OF_0_1 ", \"--joint_tokenization\": true, \"--score_position\": \"end_of_turn\", "  \
    "\"--no_clip_outliers\": true, \"--no_fit_baseline\": true, \"--warmup_type\": \"linear\"}"
/* And what releases up to 0.2.0 did, which recorded no date. */
#define FLAGS_OF_0_2                                                                               \
    "{\"--no_split_turns\": true, \"--chat_template_date\": \"2024-07-26\", "                      \
    "\"--train_pad_row\": true}"

static bool is_recorded(Command command, const Flag *flag) {
    return (flag->commands & command) && flag_is_setting(flag) && flag->on_resume != PER_ATTEMPT;
}

static void write_flags(Text *json, const CommandLine *line) {
    const char *separator = "";
    text_printf(json, "{");
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        const void *setting = line_setting(line, flag);
        Origin origin = line_origin(line, setting);
        if (!is_recorded(line->command, flag) || origin == FROM_DEFAULT ||
            origin == FROM_FINGERPRINT)
            continue;
        text_printf(json, "%s\"--%s\": ", separator, flag->name);
        if (flag->secret)
            text_printf(json, "true");
        else
            value_write_json(json, flag, setting);
        separator = ", ";
    }
    text_printf(json, "}");
}

static Status record_json(CommandLine *line, const CommandLine *const *pipeline) {
    Text json = {0};
    text_printf(&json, "\"flags\": ");
    write_flags(&json, line);
    for (int i = 0; pipeline && i <= STAGE_COUNT; i++) {
        text_printf(&json, "%s\n    \"%s\": ", i ? "," : ",\n  \"pipeline\": {",
                    command_info(pipeline[i]->command)->name);
        write_flags(&json, pipeline[i]);
    }
    text_printf(&json, "%s", pipeline ? "}" : "");
    Status status = text_status(&json);
    if (status == OK)
        status = line_keep(line, json.bytes, &line->settings.flag_record.json);
    text_free(&json);
    return status;
}

static Status record_checker(CommandLine *line, FlagValue *value) {
    const CheckerOptions *checker = &line->settings.ppo.checker;
    value->name = "reward_command or --reward_url";
    return line_keep(line,
                     checker->command ? redact_command(checker->command).text
                     : checker->url   ? redact_url(checker->url).text
                                      : "unset",
                     &value->value);
}

/* As the run fingerprint spells it, perhaps in `room`. The flag is no size and no list. */
static const char *stored_value(const Flag *flag, const void *setting, Decimal *room) {
    if (value_is_auto(flag, setting))
        return flag->stored_auto ? flag->stored_auto : "auto";
    switch (flag->kind) {
    case FLAG_SWITCH:
        return *(const bool *)setting ? "on" : "off";
    case FLAG_CHOICE:
        return flag->choices[*(const int *)setting];
    case FLAG_INTEGER:
        snprintf(room->text, sizeof room->text, "%d", *(const int *)setting);
        return room->text;
    case FLAG_NUMBER:
        if (flag->stored_as_repr)
            *room = decimal(*(const double *)setting);
        else
            snprintf(room->text, sizeof room->text, "%.15g", *(const double *)setting);
        return room->text;
    default:
        assert(flag->kind == FLAG_TEXT);
        const char *text = *(const char *const *)setting;
        return flag->secret ? (text ? "on" : "off") : text ? text : "unset";
    }
}

static Status keep_value(CommandLine *line, const Flag *flag, const char **kept) {
    const void *setting = line_setting(line, flag);
    Decimal room;
    if (flag->kind != FLAG_LIST)
        return line_keep(line, stored_value(flag, setting, &room), kept);
    Text json = {0};
    value_write_json(&json, flag, setting);
    Status status = text_status(&json);
    if (status == OK)
        status = line_keep(line, json.bytes, kept);
    text_free(&json);
    return status;
}

Status resume_fix_date(CommandLine *line) {
    const char **date = &line->settings.load.chat.date;
    if (*date)
        return OK;
    ChatDate today = chat_today();
    world_broadcast(world_joined(), &today, sizeof today, 0);
    line_set_origin(line, date, FROM_UPSTREAM); /* recorded, and weaker than a checkpoint's */
    return line_keep(line, today.text, date);
}

Status resume_record(CommandLine *line, const CommandLine *const *pipeline) {
    FlagValue *values = line_allocate(line, flag_count, sizeof *values);
    int count = 0;
    if (!values)
        return ERR_SYSTEM;
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!is_recorded(line->command, flag) || flag->on_resume == INHERITED || flag->term)
            continue;
        values[count] = (FlagValue){flag->name, .must_match = flag->on_resume == MUST_MATCH};
        TRY(keep_value(line, flag, &values[count++].value));
    }
    if (line->command & RL)
        TRY(record_checker(line, &values[count++]));
    line->settings.flag_record = (FlagRecord){.values = values, .count = count};
    return record_json(line, pipeline);
}

static const Flag *recorded_flag(Command command, const char *key) {
    for (const Flag *flag = flags; flag < flags + flag_count && key; flag++)
        if (is_recorded(command, flag) && strncmp(key, "--", 2) == 0 &&
            strcmp(key + 2, flag->name) == 0)
            return flag;
    return NULL;
}

/* The words are the line's. A value of another kind than the flag's has none. */
static Status words_of(CommandLine *line, const Flag *flag, const cJSON *value, Words *words) {
    bool list = flag->kind == FLAG_LIST && cJSON_IsArray(value);
    int count = list ? cJSON_GetArraySize(value) : 1;
    const char **items = line_allocate(line, count + 1, sizeof *items);
    if (!items)
        return ERR_SYSTEM;
    *words = (Words){(char *const *)items, 0};
    for (value = list ? value->child : value; count-- > 0; value = value->next) {
        char number[32];
        snprintf(number, sizeof number, "%.17g", value->valuedouble);
        if (cJSON_IsString(value) || cJSON_IsNumber(value))
            TRY(line_keep(line, cJSON_IsString(value) ? value->valuestring : number,
                          &items[words->count++]));
    }
    return OK;
}

/* A value that the flag does not take, such as "auto" or "off", stands for the flag unset. */
static Status inherit(CommandLine *line, const Flag *flag, const cJSON *value, Origin origin) {
    const char *word = cJSON_GetStringValue(value);
    bool on = cJSON_IsTrue(value) || (word && strcmp(word, "on") == 0);
    Words words;
    if (flag->secret) /* a checkpoint is no place to take a command from */
        return !on || checker_is_external(&line->settings.ppo.checker)
                   ? OK
                   : FAIL(ERR_USAGE, "the run has a --%s, which is never stored; pass it again",
                          flag->name);
    TRY(words_of(line, flag, value, &words));
    bool valid = flag->kind == FLAG_SWITCH
                     ? on
                     : words.count > 0 && value_parse(flag, words, &(Value){0}) == OK;
    return valid ? line_set(line, flag, words, origin) : OK;
}

/* Whether the command line gives this flag another value than `recorded` has for it. */
static bool is_changed(const CommandLine *line, const void *setting, const cJSON *recorded) {
    const Flag *flag = line_flag_of(line, setting);
    char key[64];
    if (!flag || line_origin(line, setting) < FROM_CONFIG)
        return false;
    snprintf(key, sizeof key, "--%s", flag->name);
    const cJSON *was = json_member(recorded, key);
    double now = flag->kind == FLAG_INTEGER ? *(const int *)setting : *(const double *)setting;
    return !was || now != (cJSON_IsString(was) ? strtod(was->valuestring, NULL) : was->valuedouble);
}

/* `command` names the flags. A new --num_train_epochs would be lost behind an old --max_steps. */
static Status inherit_flags(CommandLine *line, Command command, const cJSON *recorded) {
    const Settings *settings = &line->settings;
    bool new_epochs = is_changed(line, &settings->batch.num_train_epochs, recorded);
    for (const cJSON *value = recorded ? recorded->child : NULL; value; value = value->next) {
        const Flag *flag = recorded_flag(command, value->string);
        if (flag && !(new_epochs && line_setting(line, flag) == &settings->batch.max_steps))
            TRY(inherit(line, flag, value, FROM_CHECKPOINT));
    }
    return OK;
}

/* The fingerprint holds the value that a default came to, which another release may choose
 * otherwise. But a text is only described there, a dropout of 0 is the flag unset, and LoRA's rate
 * goes on following a learning rate that is changed. */
static bool entry_gives_value(const CommandLine *line, const Flag *flag, const cJSON *fingerprint,
                              const char *value) {
    const Settings *settings = &line->settings;
    const void *setting = line_setting(line, flag);
    for (int critic = 0; critic < 2; critic++) {
        const ModelOptions *model = critic ? &settings->critic : &settings->model;
        if (setting == &model->dropout)
            return strcmp(value, "0") != 0;
        if (setting == &model->lora_learning_rate)
            return !is_changed(line, &model->learning_rate, fingerprint);
    }
    if (setting == &settings->data.data_split)
        return strcmp(value, "unset") != 0;
    return flag->secret || (flag->kind != FLAG_TEXT && flag->kind != FLAG_LIST);
}

static Status inherit_fingerprint(CommandLine *line, const cJSON *fingerprint) {
    for (const cJSON *entry = fingerprint ? fingerprint->child : NULL; entry; entry = entry->next) {
        const Flag *flag = recorded_flag(line->command, entry->string);
        if (flag && cJSON_IsString(entry) &&
            entry_gives_value(line, flag, fingerprint, entry->valuestring))
            TRY(inherit(line, flag, entry, FROM_FINGERPRINT));
    }
    return OK;
}

static Status inherit_text(CommandLine *line, const char *recorded) {
    cJSON *object;
    TRY(json_parse(str_from(recorded), "flags", 1, &object));
    Status status = inherit_flags(line, line->command, object);
    cJSON_Delete(object);
    return status;
}

static Status inherit_setting(CommandLine *line, const void *setting, const cJSON *value) {
    const Flag *flag = line_flag_of(line, setting);
    return flag && value ? inherit(line, flag, value, FROM_CHECKPOINT) : OK;
}

/* It has no record of its flags. A dropout below 0 is the config's, as upstream has it. */
static Status inherit_from_0_1(CommandLine *line, const cJSON *job) {
    const Settings *settings = &line->settings;
    const cJSON *fingerprint = json_member(job, "terms"), *entry;
    TRY(inherit_text(line, FLAGS_OF_0_1));
    TRY(inherit_setting(line, &settings->batch.train_batch_size, json_member(job, "batch_size")));
    TRY(inherit_setting(line, &settings->batch.generation_batch_size,
                        json_member(job, "generation_batch_size")));
    TRY(inherit_setting(line, &settings->batch.gradient_accumulation_steps,
                        json_member(job, "accumulation")));
    if (line_origin(line, &settings->batch.num_train_epochs) < FROM_CONFIG)
        TRY(inherit_setting(line, &settings->batch.max_steps, json_member(fingerprint, "steps")));
    cJSON_ArrayForEach(entry, fingerprint) {
        if (cJSON_IsString(entry) && entry->string && strstr(entry->string, "dropout") &&
            entry->valuestring[0] == '-')
            TRY(inherit_text(line, "{\"--upstream_defaults\": true}"));
    }
    return OK;
}

/* A step's own record says what it was given, whatever its pipeline was given at another time. */
static void forget_pipeline_flags(CommandLine *line) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        void *setting = (char *)&line->settings + flag->offset;
        if (!is_recorded(line->command, flag) || line_origin(line, setting) != FROM_CHECKPOINT)
            continue;
        value_reset(flag, setting);
        line_set_origin(line, setting, FROM_DEFAULT);
    }
}

static Status inherit_job(CommandLine *line, const cJSON *job) {
    const char *trainer = cJSON_GetStringValue(json_member(job, "trainer"));
    if (!trainer || strcmp(trainer, command_info(line->command)->name) != 0)
        return OK; /* the trainer refuses it */
    if (json_member(job, "release")) {
        forget_pipeline_flags(line);
        TRY(inherit_flags(line, line->command, json_member(job, "flags")));
    } else {
        TRY(inherit_from_0_1(line, job));
    }
    if (!json_member(json_member(job, "flags"), "--chat_template_date"))
        TRY(inherit_text(line, FLAGS_OF_0_2));
    return inherit_fingerprint(line, json_member(job, "terms"));
}

Status resume_inherit_pipeline(CommandLine *line, const char *step_folder) {
    cJSON *job;
    TRY(run_state_peek_job(step_folder, !line->settings.output.overwrite, &job));
    Status status =
        inherit_flags(line, PIPELINE, json_member(json_member(job, "pipeline"), "pipeline"));
    cJSON_Delete(job);
    return status;
}

/* New --stepN_args take the place of the old ones, which may be why the step has not begun. */
static bool has_new_step_args(const CommandLine *line) {
    Stage stage = line->command == SFT      ? STAGE_SFT
                  : line->command == REWARD ? STAGE_REWARD
                                            : STAGE_PPO;
    return line->settings.step_args[stage] != NULL;
}

static Status inherit_as_later_step(CommandLine *line, const cJSON *job) {
    const cJSON *own = json_member(json_member(job, "pipeline"), command_info(line->command)->name);
    return has_new_step_args(line) ? OK : inherit_flags(line, line->command, own);
}

Status resume_inherit(CommandLine *line, cJSON **job) {
    const Settings *settings = &line->settings;
    cJSON *own;
    if (!settings->output.resume || !settings->output.dir || settings->output.no_save)
        return OK;
    TRY(run_state_peek_job(settings->output.dir, !settings->output.overwrite, &own));
    if (!own)
        return *job ? inherit_as_later_step(line, *job) : OK;
    cJSON_Delete(*job);
    *job = own;
    if (json_member(own, "release") && !json_member(own, "terms") && has_new_step_args(line))
        return OK;
    Status status = inherit_job(line, own);
    return AT(status, "--resume in %s", settings->output.dir);
}

/* 0.1.0 has the seed in run.json, and in a checkpoint's fingerprint. */
static Status take_hold_out(CommandLine *step, const cJSON *job) {
    const cJSON *pipeline = json_member(json_member(job, "pipeline"), "pipeline");
    const char *entry = cJSON_GetStringValue(json_member(json_member(job, "terms"), "--seed"));
    int *seed = &step->settings.data.hold_out_seed;
    if (pipeline) {
        *seed = command_defaults(PIPELINE).run.seed;
        TRY(json_get_int(pipeline, "--seed", seed));
        return inherit_setting(step, &step->settings.data.legacy_splits,
                               json_member(json_member(job, "flags"), "--legacy_splits"));
    }
    if (json_member(job, "release")) /* a trainer alone, which held nothing out */
        return OK;
    if (entry)
        *seed = (int)strtol(entry, NULL, 10);
    TRY(json_get_int(job, "seed", seed));
    return inherit_text(step, "{" SPLITS_OF_0_1 "}");
}

Status resume_share_hold_out(CommandLine steps[STAGE_COUNT], int seed, bool keeps_first) {
    cJSON *job = NULL;
    if (keeps_first)
        TRY(run_state_peek_job(steps->settings.output.dir, false, &job));
    Status status = OK;
    for (CommandLine *step = steps; step < steps + STAGE_COUNT && status == OK; step++) {
        step->settings.data.hold_out_seed = seed;
        status = job ? take_hold_out(step, job) : OK;
    }
    cJSON_Delete(job);
    return status;
}
