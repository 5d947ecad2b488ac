#include "orchestrator/train/hyperparameters.h"

#include <math.h>
#include <string.h>

#include "base/counted.h"
#include "base/log.h"

#define DEFAULT_LORA_RATE 5e-4
#define HIGHEST_DEFAULT_PEFT_RATE 1e-3
enum { MAX_DEFAULT_WARMUP = 100 };

/* Rates that work fall about as the square root of the size, from tiny models to 7B. The result
 * has two digits, to be easy to read and to type. */
static double default_rate(double rate_at_82m, size_t parameters) {
    double rate = rate_at_82m * fmin(30, sqrt(82e6 / parameters));
    double scale = pow(10, 1 - floor(log10(rate)));
    return round(rate * scale) / scale;
}

/* Adapters of PEFT's scale want about ten times the rate of the weights themselves. */
static double default_peft_rate(double rate_at_82m, size_t parameters) {
    return clamp(HIGHEST_DEFAULT_PEFT_RATE, default_rate(rate_at_82m, parameters),
                 default_rate(10 * rate_at_82m, parameters));
}

static bool words_are_equal(Words a, Words b) {
    bool equal = a.count == b.count;
    for (int i = 0; i < a.count && equal; i++)
        equal = strcmp(a.items[i], b.items[i]) == 0;
    return equal;
}

bool peft_adapts_alike(const PeftOptions *a, const PeftOptions *b) {
    return peft_is_on(a) && peft_is_on(b) && a->rank == b->rank && a->alpha == b->alpha &&
           a->use_rslora == b->use_rslora && words_are_equal(a->modules, b->modules) &&
           words_are_equal(a->parameters, b->parameters);
}

static PeftSettings peft_settings(const PeftOptions *peft) {
    return (PeftSettings){peft_is_on(peft),
                          MAX(0, peft->rank),
                          MAX(0, peft->alpha),
                          peft->dropout,
                          peft->use_rslora,
                          {peft->modules.items, peft->modules.count},
                          {peft->parameters.items, peft->parameters.count}};
}

/* Where only the factors train, a rate that is given can mean nothing else. */
static double lora_rate(const OptimizerOptions *options, const ModelOptions *model) {
    if (model->lora_learning_rate != AUTO)
        return model->lora_learning_rate;
    return options->only_optimize_lora && model->learning_rate != AUTO ? model->learning_rate
                                                                       : DEFAULT_LORA_RATE;
}

Training hyperparameters_resolve(const OptimizerOptions *options, const ModelOptions *model,
                                 const char *name, size_t parameters, double rate_at_82m,
                                 int64_t updates) {
    Schedule schedule = {options->lr_scheduler_type, model->learning_rate,
                         options->num_warmup_steps, (int)MIN(updates, INT32_MAX),
                         options->warmup_type};
    bool peft = peft_is_on(&options->peft);
    if (schedule.peak == AUTO)
        schedule.peak = (peft ? default_peft_rate : default_rate)(rate_at_82m, parameters);
    if (schedule.warmup == AUTO)
        schedule.warmup = MIN(MAX_DEFAULT_WARMUP, schedule.total / 10);
    if (schedule.kind == SCHEDULE_CONSTANT)
        schedule.warmup = 0;
    bool by_config = model->dropout == AUTO && options->upstream_defaults;
    double dropout = by_config ? DROPOUT_OF_CONFIG : MAX(0, model->dropout);
    log_note("%s: %s, %.1fM parameters; learning rate %g, %s over %s with %d of warm-up; "
             "weight decay %g, dropout %s",
             name, model->name_or_path ? model->name_or_path : "the actor's start",
             parameters / 1e6, schedule.peak, schedule_names[schedule.kind],
             counted(schedule.total, "update").text, schedule.warmup, model->weight_decay,
             by_config     ? "as in config.json"
             : dropout > 0 ? decimal(dropout).text
                           : "0");
    if (schedule.warmup >= schedule.total)
        log_warning("the warm-up is as long as the run, so the %s never reaches its learning rate; "
                    "lower --num_warmup_steps",
                    name);
    if ((options->only_optimize_lora || model->lora_module_name) && !uses_lora(options, model))
        log_note("the %s has no LoRA rank, so the other LoRA flags do not apply to it", name);
    return (Training){
        .schedule = schedule,
        .weight_decay = model->weight_decay,
        .dropout = dropout,
        .dropout_chosen = model->dropout != AUTO,
        .aux_loss_coef = model->aux_loss_coef == AUTO ? AUX_LOSS_OF_CONFIG : model->aux_loss_coef,
        .train_pad_row = options->train_pad_row,
        .optim = options->optim,
        .rule = &model->optimizer,
        .lora = {model->lora_dim, model->lora_module_name, .only = options->only_optimize_lora},
        .peft = peft_settings(&options->peft),
        .adapter_rate = peft ? schedule.peak : lora_rate(options, model)};
}
