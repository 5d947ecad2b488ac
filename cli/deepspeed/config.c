#include "cli/deepspeed/config.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/hjson.h"
#include "base/log.h"
#include "cli/deepspeed/config_keys.h"
#include "engine/comm/world.h"
#include "engine/swap/swap.h"
#include "engine/zero/staging.h"

/* DeepSpeed's, for what has no flag and is left out of a block that the file has. */
#define ADAM_BETA2 0.999
enum { SCALE_WINDOW = 1000, SCALE_HYSTERESIS = 2 };

typedef struct {
    ModelOptions *model;
    const char *file;
    bool trained;
    const bool *offloaded; /* the switch that offloads it */
} Target;

typedef struct {
    CommandLine *line;
    Settings *settings;
    const char *file;
    ConfigValue found[KEY_COUNT];
} Config;

static bool has(const Config *config, Key key) {
    return config->found[key].value != NULL;
}

static bool is_auto(const Config *config, Key key) {
    return config->found[key].path && !has(config, key);
}

/* A boolean is 0 or 1. */
static double number(const Config *config, Key key, double otherwise) {
    const cJSON *value = config->found[key].value;
    return !value ? otherwise : cJSON_IsBool(value) ? cJSON_IsTrue(value) : value->valuedouble;
}

static bool is_on(const Config *config, Key key, bool otherwise) {
    return number(config, key, otherwise) != 0;
}

/* "" if there is none. */
static const char *string(const Config *config, Key key) {
    const char *text = cJSON_GetStringValue(config->found[key].value);
    return text ? text : "";
}

static bool is_explicit(const Config *config, const void *setting) {
    return line_origin(config->line, setting) >= FROM_CONFIG;
}

static Status fail_conflict(const Config *config, Key key, const void *setting) {
    const char *path = config->found[key].path, *flag = line_flag_of(config->line, setting)->name;
    if (line_origin(config->line, setting) >= FROM_FILE)
        return FAIL(ERR_USAGE,
                    "\"%s\" disagrees with --%s; make it \"auto\", or leave the flag out", path,
                    flag);
    return FAIL(ERR_INPUT,
                "\"%s\" disagrees with another key or config that sets --%s; make one "
                "of them \"auto\"",
                path, flag);
}

/* Lets the key write a setting, unless something as strong has given it another value. */
static Status claim(Config *config, Key key, const void *setting, bool same) {
    if (is_explicit(config, setting))
        return same ? OK : fail_conflict(config, key, setting);
    line_set_origin(config->line, setting, FROM_CONFIG);
    return OK;
}

static Status set_int(Config *config, Key key, int *setting, int value) {
    TRY(claim(config, key, setting, *setting == value));
    *setting = value;
    return OK;
}

/* Each of these applies the key's own value, if it has one. */

static Status apply_int(Config *config, Key key, int *setting) {
    return has(config, key) ? set_int(config, key, setting, (int)number(config, key, 0)) : OK;
}

static Status apply_double(Config *config, Key key, double *setting) {
    double value = number(config, key, *setting);
    if (has(config, key))
        TRY(claim(config, key, setting, *setting == value));
    *setting = value;
    return OK;
}

static Status apply_path(Config *config, Key key, const char **setting) {
    const char *value = string(config, key);
    if (!*value)
        return OK;
    TRY(claim(config, key, setting, *setting && strcmp(*setting, value) == 0));
    return line_keep(config->line, value, setting);
}

static Status refuse_string(const Config *config, Key key, const char *supported) {
    return FAIL(ERR_INPUT, "\"%s\" is \"%s\", which is not supported; it may be %s",
                config->found[key].path, string(config, key), supported);
}

/* `offloaded` is a switch that would offload these tensors, or NULL. */
static Status apply_tier(Config *config, Key key, Key path, int *setting, const bool *offloaded) {
    int tier = 0;
    if (!has(config, key))
        return OK;
    if (cJSON_IsBool(config->found[key].value))
        tier = is_on(config, key, false) ? TIER_HOST : TIER_DEVICE;
    else
        while (tier < TIER_COUNT && strcmp(tier_names[tier], string(config, key)) != 0)
            tier++;
    if (tier == TIER_COUNT)
        return refuse_string(config, key, "none, cpu or nvme");
    if (tier == TIER_DEVICE && offloaded && is_explicit(config, offloaded))
        return fail_conflict(config, key, offloaded);
    if (tier == TIER_SWAP)
        TRY(apply_path(config, path, &config->settings->run.nvme_path));
    return set_int(config, key, setting, tier);
}

static Status place_model(Config *config, Target target) {
    ModelOptions *model = target.model;
    TRY(apply_int(config, KEY_STAGE, &model->zero_stage));
    TRY(apply_tier(config, KEY_PARAM_DEVICE, KEY_PARAM_PATH, &model->offload_param,
                   target.trained ? NULL : target.offloaded));
    return target.trained ? apply_tier(config, KEY_OPTIMIZER_DEVICE, KEY_OPTIMIZER_PATH,
                                       &model->offload_optimizer, target.offloaded)
                          : OK;
}

static Status apply_aio(Config *config) {
    const char **setting = &config->settings->run.aio_config;
    AioConfig own, other;
    if (!has(config, KEY_AIO))
        return OK;
    TRY(aio_config_load(config->file, &own));
    TRY(aio_config_load(*setting ? *setting : config->file, &other));
    bool same = own.block_size == other.block_size && own.queue_depth == other.queue_depth &&
                own.single_submit == other.single_submit &&
                own.overlap_events == other.overlap_events && own.workers == other.workers;
    Status status = claim(config, KEY_AIO, setting, same);
    *setting = config->file;
    return AT(status, "%s", config->file);
}

/* With one type turned off and none on, it is fp32, unless the command line chooses the other. */
static Status apply_dtype(Config *config) {
    int *type = &config->settings->run.hardware.dtype;
    bool fp16 = is_on(config, KEY_FP16, false), bf16 = is_on(config, KEY_BF16, false);
    if (fp16 && bf16)
        return FAIL(ERR_INPUT, "\"fp16\" and \"bf16\" are both enabled; turn one off");
    if (fp16 || bf16)
        return set_int(config, fp16 ? KEY_FP16 : KEY_BF16, type, fp16 ? TYPE_F16 : TYPE_BF16);
    Key current = *type == TYPE_F16 ? KEY_FP16 : KEY_BF16;
    if (*type != TYPE_F32 && has(config, current))
        return set_int(config, current, type, TYPE_F32);
    Key other = current == KEY_FP16 ? KEY_BF16 : KEY_FP16;
    if (has(config, other) && !is_auto(config, current) && !is_explicit(config, type))
        return set_int(config, other, type, TYPE_F32);
    return OK;
}

/* total = micro * accumulation * ranks. The total decides a factor that nothing else has. */
static Status apply_batches(Config *config) {
    Settings *settings = config->settings;
    int *micro = &settings->batch.train_batch_size,
        *steps = &settings->batch.gradient_accumulation_steps;
    TRY(apply_int(config, KEY_MICRO_BATCH, micro));
    TRY(apply_int(config, KEY_ACCUMULATION, steps));
    if (!has(config, KEY_TOTAL_BATCH))
        return OK;
    int planned = settings->run.num_gpus * settings->run.num_nodes;
    int ranks = planned > 1 ? planned : world_joined()->size;
    int total = (int)number(config, KEY_TOTAL_BATCH, 0);
    bool micro_known = is_explicit(config, micro) || is_auto(config, KEY_MICRO_BATCH);
    bool steps_known = is_explicit(config, steps) || is_auto(config, KEY_ACCUMULATION);
    int own_steps = steps_known ? *steps : micro_known ? total / ranks / *micro : 1;
    int own_micro = micro_known ? *micro : total / ranks / own_steps;
    if ((double)own_micro * own_steps * ranks != total)
        return FAIL(ERR_USAGE,
                    "\"train_batch_size\" is %d, but must be --%s (%d) times "
                    "--gradient_accumulation_steps (%d) times the ranks (%d); make it \"auto\"",
                    total, line_flag_of(config->line, micro)->name, own_micro, own_steps, ranks);
    TRY(set_int(config, KEY_TOTAL_BATCH, micro, own_micro));
    return set_int(config, KEY_TOTAL_BATCH, steps, own_steps);
}

static Status apply_optimizer(Config *config, ModelOptions *model) {
    OptimizerRule *rule = &model->optimizer;
    const char *type = string(config, KEY_OPTIMIZER);
    const cJSON *betas = config->found[KEY_BETAS].value;
    bool adam = strcasecmp(type, "Adam") == 0;
    if (has(config, KEY_OPTIMIZER) && !adam && strcasecmp(type, "AdamW") != 0)
        return refuse_string(config, KEY_OPTIMIZER, "Adam or AdamW");
    TRY(apply_double(config, KEY_RATE, &model->learning_rate));
    TRY(apply_double(config, KEY_PEAK_RATE, &model->learning_rate));
    TRY(apply_double(config, KEY_DECAY, &model->weight_decay));
    if (adam && !is_on(config, KEY_ADAM_W_MODE, true) && model->weight_decay > 0)
        return FAIL(ERR_INPUT, "\"%s\" is supported only as true: weight decay is always decoupled",
                    config->found[KEY_ADAM_W_MODE].path);
    if (betas) {
        rule->beta1 = betas->child->valuedouble;
        rule->beta2 = betas->child->next->valuedouble;
    } else if (has(config, KEY_OPTIMIZER) && !is_auto(config, KEY_BETAS)) {
        rule->beta2 = ADAM_BETA2;
    }
    rule->epsilon = number(config, KEY_EPSILON, rule->epsilon);
    rule->max_gradient_norm = number(config, KEY_CLIPPING, rule->max_gradient_norm);
    return OK;
}

static void apply_loss_scale(const Config *config, ScaleRule *rule) {
    if (config->found[KEY_FP16].path && !is_auto(config, KEY_SCALE_WINDOW))
        rule->window = SCALE_WINDOW;
    if (config->found[KEY_FP16].path && !is_auto(config, KEY_HYSTERESIS))
        rule->hysteresis = SCALE_HYSTERESIS;
    *rule = (ScaleRule){
        .fixed = number(config, KEY_LOSS_SCALE, rule->fixed),
        .first = exp2(number(config, KEY_SCALE_POWER, log2(rule->first))),
        .least = number(config, KEY_LEAST_SCALE, rule->least),
        .window = (int)number(config, KEY_SCALE_WINDOW, rule->window),
        .hysteresis = (int)number(config, KEY_HYSTERESIS, rule->hysteresis),
        .consecutive_hysteresis =
            is_on(config, KEY_CONSECUTIVE_HYSTERESIS, rule->consecutive_hysteresis),
    };
}

static Status apply_schedule_kind(Config *config) {
    static const struct {
        const char *name;
        ScheduleKind kind;
    } kinds[] = {{"WarmupLR", SCHEDULE_CONSTANT_WITH_WARMUP},
                 {"WarmupDecayLR", SCHEDULE_LINEAR},
                 {"WarmupCosineLR", SCHEDULE_COSINE}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(string(config, KEY_SCHEDULER), kinds[i].name) == 0)
            return set_int(config, KEY_SCHEDULER, &config->settings->optimizer.lr_scheduler_type,
                           kinds[i].kind);
    return refuse_string(config, KEY_SCHEDULER, "WarmupLR, WarmupDecayLR or WarmupCosineLR");
}

static Status apply_warmup_type(Config *config) {
    int *setting = &config->settings->optimizer.warmup_type;
    if (!has(config, KEY_WARMUP_TYPE)) {
        if (has(config, KEY_SCHEDULER) && line_origin(config->line, setting) == FROM_DEFAULT)
            *setting = WARMUP_LOG;
        return OK;
    }
    for (int type = 0; warmup_names[type]; type++)
        if (strcmp(string(config, KEY_WARMUP_TYPE), warmup_names[type]) == 0)
            return set_int(config, KEY_WARMUP_TYPE, setting, type);
    return refuse_string(config, KEY_WARMUP_TYPE, "linear or log");
}

static Status apply_schedule(Config *config) {
    Settings *settings = config->settings;
    TRY(apply_int(config, KEY_WARMUP, &settings->optimizer.num_warmup_steps));
    TRY(apply_warmup_type(config));
    /* In PPO and GRPO, a step may hold several updates. */
    if (has(config, KEY_TOTAL_STEPS) &&
        ((config->line->command & RL) ||
         number(config, KEY_TOTAL_STEPS, 0) != settings->batch.max_steps))
        return FAIL(ERR_USAGE,
                    "\"%s\" is not the run's length, which the schedule always spans; make it "
                    "\"auto\", and set that length with --max_steps",
                    config->found[KEY_TOTAL_STEPS].path);
    return has(config, KEY_SCHEDULER) ? apply_schedule_kind(config) : OK;
}

static Status apply_tensorboard(Config *config) {
    Settings *settings = config->settings;
    bool enabled = is_on(config, KEY_TENSORBOARD, settings->log.enable_tensorboard);
    if (has(config, KEY_TENSORBOARD))
        TRY(claim(config, KEY_TENSORBOARD, &settings->log.enable_tensorboard,
                  enabled == settings->log.enable_tensorboard));
    settings->log.enable_tensorboard = enabled;
    return enabled ? apply_path(config, KEY_TENSORBOARD_PATH, &settings->log.tensorboard_path) : OK;
}

/* To each of `targets` that has this file. */
static Status apply(Config *config, const cJSON *root, const Target *targets, int count) {
    bool trained = targets[0].trained; /* such models come first */
    TRY(ds_config_find_keys(root, config->file, trained, config->found));
    TRY(apply_dtype(config));
    for (const Target *target = targets; target < targets + count; target++) {
        if (target->file != config->file)
            continue;
        TRY(place_model(config, *target));
        if (target->trained) {
            TRY(apply_optimizer(config, target->model));
            apply_loss_scale(config, &target->model->optimizer.loss_scale);
        }
    }
    if (!trained)
        return OK;
    TRY(apply_batches(config));
    TRY(apply_schedule(config));
    return apply_tensorboard(config);
}

static Status read_file(CommandLine *line, const Target *targets, int count) {
    Config config = {.line = line, .settings = &line->settings, .file = targets[0].file};
    cJSON *root;
    TRY(hjson_load(config.file, &root));
    Status status = apply(&config, root, targets, count);
    status = status == OK ? apply_aio(&config) : AT(status, "%s", config.file);
    cJSON_Delete(root);
    return status;
}

Status ds_configs_apply(CommandLine *line) {
    Settings *settings = &line->settings;
    Target targets[4] = {{&settings->model, NULL, true, &settings->offload.trained}};
    int count = 1;
    if (line->command == PPO)
        targets[count++] = (Target){&settings->critic, NULL, true, &settings->offload.trained};
    if (line->command & (RL | DPO | KTO | DISTILL))
        targets[count++] = (Target){&settings->ref, .offloaded = &settings->offload.reference};
    if (line->command & RL)
        targets[count++] = (Target){&settings->reward, .offloaded = &settings->offload.reward};

    for (int i = 0; i < count; i++) {
        const char *own = targets[i].model->deepspeed_config;
        targets[i].file = own ? own : settings->deepspeed_config;
    }
    bool common_read = false;
    for (int i = 0; i < count; i++) {
        bool common = targets[i].file == settings->deepspeed_config;
        if (targets[i].file && !(common && common_read))
            TRY(read_file(line, targets + i, count - i));
        common_read |= common;
    }
    if (settings->deepspeed_config && !common_read)
        log_note("--deepspeed_config is not needed: each model has its own");
    return OK;
}
