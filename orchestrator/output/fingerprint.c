#include "orchestrator/output/fingerprint.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/random.h"

/* A value that means nothing to a reader starts with the version of its digest. Whoever changes how
 * that is computed, be it through random_hash() or engine_fingerprint(), raises the version:
 * digests of different versions are not compared, so older checkpoints still resume. */
#define DIGEST_VERSION "#1:"
#define DIGEST DIGEST_VERSION "%016" PRIx64

/* How messages speak of an entry, where its name is not enough. These may change; names may not. */
static const struct {
    const char *name, *words;
} descriptions[] = {
    {"--data_path", "the tokens of --data_path"},
    {"--eval_data_path", "the tokens of --eval_data_path"},
    {"--unsupervised_dataset_name", "the tokens of --unsupervised_dataset_name"},
    {"chat template", "the text of --chat_template"},
    {"reward chat template", "the text of --reward_chat_template"},
    {"columns", "the columns that the checker sees"},
    {"rows", "the number of training rows"},
    {"step_rows", "the rows in a step, by the batch sizes and accumulation"},
    {"update_rows", "the rows in an update, by --per_device_training_batch_size and accumulation"},
    {"steps", "the steps of --max_steps or --num_train_epochs"},
};

/* What a checkpoint that is older than one of these entries would have had for it. */
static const struct {
    const char *name, *value;
} implied[] = {
    {"--optim", "adamw"},    {"--load_in_4bit", "off"}, {"--load_in_8bit", "off"},
    {"--ref_bits", "auto"},  {"--reward_bits", "auto"}, {"--stop", "[]"},
    {"--max_turns", "auto"},
};

void fingerprint_add(Fingerprint *fingerprint, bool must_match, const char *name,
                     const char *format, ...) {
    for (size_t i = 0; i < fingerprint->count; i++)
        if (strcmp(fingerprint->items[i].name, name) == 0)
            return;
    if (fingerprint->status == OK)
        fingerprint->status =
            GROW(fingerprint->items, fingerprint->capacity, fingerprint->count + 1);
    if (fingerprint->status != OK)
        return;
    FingerprintEntry *entry = &fingerprint->items[fingerprint->count++];
    va_list args;
    va_start(args, format);
    vsnprintf(entry->value, sizeof entry->value, format, args);
    va_end(args);
    snprintf(entry->name, sizeof entry->name, "%s", name);
    entry->must_match = must_match;
}

void fingerprint_add_number(Fingerprint *fingerprint, const char *name, double value) {
    fingerprint_add(fingerprint, false, name, "%.15g", value);
}

void fingerprint_add_tokens(Fingerprint *fingerprint, const char *name, const TokenList *ids) {
    fingerprint_add(fingerprint, false, name, DIGEST,
                    random_hash(0, ids->ids, ids->count * sizeof *ids->ids));
}

void fingerprint_add_chat(Fingerprint *fingerprint, const char *name, const Chat *chat) {
    fingerprint_add(fingerprint, false, name, DIGEST, chat_digest(chat));
}

void fingerprint_add_columns(Fingerprint *fingerprint, const Rows *rows) {
    uint64_t digest = 0;
    Text buffer = {0};
    Row row;
    for (size_t i = 0; i < rows->count && fingerprint->status == OK; i++)
        if ((fingerprint->status = rows_get(rows, i, &buffer, &row)) == OK)
            digest = random_hash(digest, row.columns.bytes, row.columns.length);
    text_free(&buffer);
    fingerprint_add(fingerprint, false, "columns", DIGEST, digest);
}

/* Of each sequence's tokens in turn, however the examples store them. */
static uint64_t digest_of(const Examples *examples) {
    uint64_t digest = 0;
    for (int i = 0; i < examples->sequence_count; i++) {
        Sequence sequence = examples->sequences[i];
        digest = random_hash(digest, sequence.ids, sequence.length * sizeof *sequence.ids);
    }
    return digest;
}

typedef struct {
    char text[64];
} FlagName;

static FlagName flag(Role role, const char *name) {
    FlagName whole;
    snprintf(whole.text, sizeof whole.text, "--%s%s", role.prefix, name);
    return whole;
}

static void add_training(Fingerprint *fingerprint, Role role, const Training *training) {
    const Model *model = engine_model(role.engine);
    const OptimizerRule *rule = &role.model->optimizer;
    uint64_t adapted = 0; /* by the names in the model's files, in any order */
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        adapted += t->factors ? random_hash(0, t->name, strlen(t->name)) : 0;
    fingerprint_add(fingerprint, true, flag(role, "lora_dim").text, "%d",
                    MAX(0, training->lora.rank));
    fingerprint_add(fingerprint, true, flag(role, "lora_module_name").text, DIGEST, adapted);
    if (!training->peft.on)
        fingerprint_add_number(fingerprint, flag(role, "lora_learning_rate").text,
                               training->adapter_rate);
    fingerprint_add_number(fingerprint, flag(role, "learning_rate").text, training->schedule.peak);
    fingerprint_add_number(fingerprint, flag(role, "weight_decay").text, training->weight_decay);
    fingerprint_add_number(fingerprint, flag(role, "dropout").text, training->dropout);
    fingerprint_add(fingerprint, false, flag(role, "deepspeed_config").text,
                    "betas %g and %g, epsilon %g, clipping at %g", rule->beta1, rule->beta2,
                    rule->epsilon, rule->max_gradient_norm);
}

static uint64_t hash_numbers(uint64_t digest, const double *numbers, size_t count) {
    return random_hash(digest, numbers, count * sizeof *numbers);
}

static uint64_t block_digest(const ModelConfig *c, const BlockConfig *block) {
    static const Rotary none;
    const AttentionConfig *attention = &block->attention;
    const Rotary *rotary = attention->rotary == NO_ROTARY ? &none : &c->rotaries[attention->rotary];
    const double shape[] = {c->vocabulary,     c->context,         c->layers,
                            c->width,          c->embedding_width, block->mlp.width,
                            attention->window, rotary->width,      c->position_offset};
    const double parts[] = {block->mlp.activation,          c->norm,         c->epsilon,
                            block->mixing.sum_norm != NULL, block->parallel, c->final_norm,
                            attention->query_norm != NULL,  c->tied};
    uint64_t digest = random_hash(0, &attention->heads, sizeof attention->heads);
    digest = hash_numbers(hash_numbers(digest, shape, COUNT_OF(shape)), parts, COUNT_OF(parts));
    const MixtureConfig *m = &block->mixture;
    const double mixture[] = {m->experts,      m->chosen,       m->renormalise,
                              m->expert.width, m->expert.alpha, m->expert.limit};
    if (m->experts)
        digest = hash_numbers(digest, mixture, COUNT_OF(mixture));
    if (rotary->width && (rotary->scale != 1 || rotary->short_context))
        return random_hash(digest, rotary, sizeof *rotary);
    return random_hash(digest, rotary->frequencies,
                       rotary->width / 2 * sizeof *rotary->frequencies);
}

/* Of what the keys mean, and not of how they are spelled. A block that is like the first adds
 * nothing to it, and nor does a scale or a cap that changes nothing. */
static uint64_t config_digest(const ModelConfig *c) {
    uint64_t first = block_digest(c, c->blocks), digest = first;
    for (int layer = 1; layer < c->layers; layer++) {
        uint64_t own = block_digest(c, &c->blocks[layer]);
        digest = own == first ? digest : random_derive(digest + layer, own);
    }
    const AttentionScoring *scoring = &c->blocks->attention.scoring;
    const double scales[] = {c->embedding_scale, c->residual_scale,  c->logit_scale,
                             1 + c->logit_cap,   1 + scoring->scale, 1 + scoring->cap};
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        digest = scales[i] == 1 ? digest : hash_numbers(digest + i, &scales[i], 1);
    return digest;
}

/* So that a message can name the key. */
static void add_config_keys(Fingerprint *fingerprint, const char *owner, const cJSON *object) {
    for (const cJSON *member = object->child; member; member = member->next) {
        char name[sizeof fingerprint->items->name];
        snprintf(name, sizeof name, "%.40s of %s", member->string, owner);
        if (cJSON_IsNumber(member))
            fingerprint_add_number(fingerprint, name, member->valuedouble);
        else if (cJSON_IsBool(member))
            fingerprint_add(fingerprint, false, name, "%s",
                            cJSON_IsTrue(member) ? "true" : "false");
        else if (cJSON_IsString(member) &&
                 fnmatch("*_@(act|type|function)", member->string, FNM_EXTMATCH) == 0)
            fingerprint_add(fingerprint, false, name, "%.40s", member->valuestring);
        else if (cJSON_IsObject(member) &&
                 fnmatch("@(rope*|text_config)", member->string, FNM_EXTMATCH) == 0)
            add_config_keys(fingerprint, owner, member);
    }
}

static void add_starting_model(Fingerprint *fingerprint, Role role) {
    FlagName owner = flag(role, "model_name_or_path");
    char name[sizeof fingerprint->items->name];
    cJSON *config;
    snprintf(name, sizeof name, "config.json of %s", owner.text);
    fingerprint_add(fingerprint, true, owner.text, DIGEST, engine_fingerprint(role.engine));
    fingerprint_add(fingerprint, true, name, DIGEST,
                    config_digest(&engine_model(role.engine)->config));
    if (fingerprint->status == OK)
        fingerprint->status =
            json_load(engine_options(role.engine)->folder, "config.json", &config);
    if (fingerprint->status != OK)
        return;
    add_config_keys(fingerprint, owner.text, config);
    cJSON_Delete(config);
}

void fingerprint_add_run(Fingerprint *fingerprint, const Run *run, const Dataset *data,
                         const Sampler *sampler) {
    Schedule schedule = engine_options(run->roles->engine)->training->schedule;
    fingerprint_add(fingerprint, true, "--data_path", DIGEST, digest_of(&data->train));
    fingerprint_add(fingerprint, false, "--eval_data_path", DIGEST, digest_of(&data->eval));
    fingerprint_add(fingerprint, true, "rows", "%d", sampler->examples);
    fingerprint_add(fingerprint, true, "step_rows", "%d", sampler->per_step);

    fingerprint_add_number(fingerprint, "steps", sampler->steps);
    fingerprint_add_number(fingerprint, "--num_warmup_steps", schedule.warmup);
    fingerprint_add(fingerprint, false, "--dtype", "%s", type_names[run->type]);
    fingerprint_add_number(fingerprint, "--micro_batch_tokens",
                           run->runtime->options.micro_batch_tokens);
    for (const Role *role = run->roles; role < run->roles + run->role_count; role++) {
        const EngineOptions *options = engine_options(role->engine);
        if (!options->ema_source)
            add_starting_model(fingerprint, *role);
        if (options->training)
            add_training(fingerprint, *role, options->training);
    }
}

void fingerprint_add_flags(Fingerprint *fingerprint, const FlagRecord *flags) {
    for (const FlagValue *f = flags->values; f && f < flags->values + flags->count; f++) {
        char name[sizeof fingerprint->items->name];
        size_t length = strlen(f->value);
        snprintf(name, sizeof name, "--%s", f->name);
        if (length < sizeof fingerprint->items->value && utf8_is_valid(str_from(f->value)))
            fingerprint_add(fingerprint, f->must_match, name, "%s", f->value);
        else
            fingerprint_add(fingerprint, f->must_match, name, DIGEST,
                            random_hash(0, f->value, length));
    }
}

void fingerprint_free(Fingerprint *fingerprint) {
    free(fingerprint->items);
    *fingerprint = (Fingerprint){0};
}

void fingerprint_write(const Fingerprint *fingerprint, Text *json) {
    for (size_t i = 0; i < fingerprint->count; i++) {
        text_printf(json, "%s\n    ", i ? "," : "");
        json_write_string(json, str_from(fingerprint->items[i].name));
        text_printf(json, ": ");
        json_write_string(json, str_from(fingerprint->items[i].value));
    }
}

static const char *describe(const FingerprintEntry *entry) {
    for (size_t i = 0; i < COUNT_OF(descriptions); i++)
        if (strcmp(entry->name, descriptions[i].name) == 0)
            return descriptions[i].words;
    return entry->name;
}

/* NULL for an entry that is newer than the checkpoint, and not implied. */
static const char *saved_value(const FingerprintEntry *entry, const cJSON *saved) {
    const char *value = cJSON_GetStringValue(json_member(saved, entry->name));
    const char *owner = strstr(entry->name, " of --");
    char config[sizeof entry->name];
    for (size_t i = 0; i < COUNT_OF(implied) && !value; i++)
        if (strcmp(entry->name, implied[i].name) == 0)
            value = implied[i].value;
    if (value || !owner)
        return value;
    snprintf(config, sizeof config, "config.json%s", owner);
    return json_member(saved, config) ? "unset" : NULL;
}

/* True if it is known to differ. */
static bool describe_change(const FingerprintEntry *entry, const cJSON *saved, Text *change) {
    const char *was = saved_value(entry, saved);
    if (!was || strcmp(was, entry->value) == 0)
        return false;
    text_printf(change, "%s%s: ", change->length ? "; " : "", describe(entry));
    if (entry->value[0] != '#') {
        text_printf(change, "%.96s before, %s now", was, entry->value);
        return true;
    }
    bool comparable = strncmp(was, DIGEST_VERSION, strlen(DIGEST_VERSION)) == 0;
    text_printf(change, "%s", comparable ? "not the same" : "this release cannot tell");
    return comparable;
}

Status fingerprint_compare(const Fingerprint *fingerprint, const cJSON *saved, bool finished) {
    Text changes = {0};
    bool must_match = false;
    TRY(fingerprint->status);
    for (const FingerprintEntry *entry = fingerprint->items;
         entry < fingerprint->items + fingerprint->count; entry++)
        must_match |= describe_change(entry, saved, &changes) && entry->must_match;
    Status status = text_status(&changes);
    if (status == OK && must_match)
        status = FAIL(ERR_INPUT,
                      "it is of a run with other settings (%s); put them back, or start again with "
                      "--overwrite instead of --resume",
                      changes.bytes);
    else if (status == OK && changes.length > 0 && finished)
        log_warning("the run has finished, so these changes have no effect (%s)", changes.bytes);
    else if (status == OK && changes.length > 0)
        log_warning("the run goes on with changed settings (%s)", changes.bytes);
    text_free(&changes);
    return status;
}
