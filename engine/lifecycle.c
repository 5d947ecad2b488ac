/* Creating, loading, updating and saving an engine. */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "engine/model/family.h"
#include "engine/optim/narrow.h"
#include "engine/pass_set.h"
#include "engine/weights/end_row.h"
#include "engine/weights/load.h"
#include "engine/weights/quantize.h"

enum { MAX_SKIPPED_IN_A_ROW = 3 };

/* Only the row itself can tell whether a model has learned to write the token: a chat model may
 * name it in none of its files. But then neither is a row that stands apart sure to have been
 * trained, so where more than factors may train, it does, from its own value. */
static Status choose_end_row(Engine *engine) {
    Model *model = &engine->model;
    EndRow *row = &engine->options.end_row;
    bool named = row->is_eos || stop_tokens_hold(&model->config.stops, row->token), untrained;
    int32_t kept =
        engine->source.keeps_adapter ? peft_end_token(&engine->source.adapter, model) : -1;
    if (kept >= 0) {
        row->wanted = false;
        model_add_end_row(model, kept);
    }
    if (model->lora.rank == 0 || !row->wanted)
        return OK;
    TRY(weights_row_is_untrained(&engine->source, model, row->token, &untrained));
    row->wanted = untrained || (!named && !model->lora.sizes);
    if (!row->wanted)
        return OK;
    row->like = untrained ? row->like : row->token;
    log_note("%s: token %d ends a turn and %s, so LoRA trains that row of the head too",
             engine->options.name, row->token,
             untrained ? "is new to it" : "is no EOS in its configs");
    model_add_end_row(model, row->token);
    return OK;
}

/* PEFT's adapters are chosen by the tensors of the model without them, which this then replaces. */
static Status add_peft_adapters(Engine *engine) {
    Model plain = engine->model;
    const Peft *kept = engine->source.keeps_adapter ? &engine->source.adapter : NULL;
    Lora lora;
    TRY(ALLOC(engine->adapter_sizes, plain.tensor_count));
    TRY(peft_choose_lora(&engine->training.peft, kept, &plain, engine->adapter_sizes, &lora));
    Status status = model_create(&engine->model, &plain.config, plain.head, lora);
    model_free(&plain);
    return status;
}

static Status open_source(Engine *engine) {
    const EngineOptions *options = &engine->options;
    WeightSource *source = &engine->source;
    if (!options->only_planned) {
        TRY(weights_open(source, options->folder, options->adapter, &engine->model,
                         options->initialisation));
        TRY(weights_fingerprint(source, &engine->fingerprint));
    }
    source->keeps_adapter = engine_keeps_adapter(options);
    return options->only_planned && source->keeps_adapter
               ? peft_open(&source->adapter, options->adapter)
               : OK;
}

static Status quantize(Engine *engine) {
    const EngineOptions *options = &engine->options;
    const Engine *averaged = options->ema_source;
    if (averaged && averaged->model.quantized_parameters > 0)
        return FAIL(ERR_INPUT,
                    "the EMA is a whole model in fp32, and the %s is quantized; leave out "
                    "--enable_ema",
                    averaged->options.name);
    Quantizing how = {options->bits, options->type, .trained = options->training || averaged,
                      .merges = (options->adapter && !engine->source.keeps_adapter) ||
                                options->initialisation.checkpoint.file};
    return weights_quantize(&engine->source, &engine->model, how);
}

static void check_dropout(const Engine *engine) {
    const Family *family = engine->model.config.family;
    for (int place = 0; place < DROP_PLACES; place++)
        if (family->dropout_keys[place])
            return;
    if (engine->training.dropout > 0)
        log_warning("the %s trains without dropout, since \"%s\" models have none; leave its "
                    "dropout flag out",
                    engine->options.name, family->model_type);
}

static Status open_model(Engine *engine) {
    const EngineOptions *options = &engine->options;
    const Engine *owner = options->base_owner;
    Model *model = &engine->model;
    ModelConfig config;
    Lora lora = engine->training.lora.rank > 0 ? engine->training.lora : (Lora){.only = owner};
    TRY(config_read(options->folder, &engine->config_files, &config));
    config_grow(&config, options->tokens);
    TRY(model_create(model, &config, options->head, lora));
    check_dropout(engine);
    TRY(open_source(engine));
    if (engine->training.peft.on || engine->source.keeps_adapter)
        TRY(add_peft_adapters(engine));
    TRY(quantize(engine));
    TRY(choose_end_row(engine));
    engine->naming = weights_naming(&engine->source, model);
    engine->has_score = weights_have_score(&engine->source, model);
    if (owner)
        model_borrow_base(model, &owner->model);
    TRY(store_create(engine->runtime, model->segments, model->segment_count, options->type,
                     options->training != NULL, &engine->store));
    if (owner) {
        assert(options->generation.episodes == 0);
        store_borrow_from(engine->store, owner->store);
    }
    return OK;
}

static Status choose_moments(Engine *engine) {
    size_t narrow, trained = engine->model.trained_parameters;
    if (engine->training.optim != OPTIM_ADAMW_8BIT)
        return OK;
    TRY(narrow_moments(&engine->model, engine->store, &narrow));
    (2 * narrow < trained ? log_note
                          : log_detail)("%s: %.0f%% of the trained parameters have 8-bit moments; "
                                        "embeddings, and tensors of a small or odd size, keep fp32",
                                        engine->options.name, 100.0 * narrow / trained);
    return OK;
}

Status engine_create(Runtime *runtime, const EngineOptions *options, Engine **created) {
    Engine *engine;
    TRY(ALLOC(engine, 1));
    engine->runtime = runtime;
    engine->options = *options;
    if (options->training) {
        engine->training = *options->training;
        engine->options.training = &engine->training;
    }
    const Training *training = &engine->training;
    OptimizerRule rule = training->rule ? *training->rule : (OptimizerRule)DEFAULT_OPTIMIZER_RULE;
    engine->adamw =
        (AdamW){training->schedule, training->adapter_rate, training->weight_decay, rule};
    engine->progress.loss_scale = loss_scale_start(
        rule.loss_scale, options->type == TYPE_F16 && runtime->device->narrow_activations);
    Status status = open_model(engine);
    if (status == OK)
        status = choose_moments(engine);
    if (status != OK)
        engine_destroy(engine);
    *created = status == OK ? engine : NULL;
    return status;
}

bool engine_weights_sharded(const Engine *engine) {
    return engine_world(engine)->size > 1 && engine_placement(engine).stage == 3;
}

bool engine_weights_offloaded(const Engine *engine) {
    Tier tier = engine_placement(engine).weights;
    return engine_weights_sharded(engine) || tier == TIER_SWAP ||
           (tier == TIER_HOST && !engine->runtime->device->shares_host_memory);
}

EngineNeeds engine_needs(const Engine *engine) {
    PassPlan evaluation = pass_plan(engine, PASS_EVALUATE),
             training = pass_plan(engine, PASS_TRAIN);
    EngineNeeds needs = {
        .inference = arena_sizes_join(evaluation.arenas, engine_generation_needs(engine)),
        .training = arena_sizes_join(training.arenas, engine_ema_needs(engine)),
        .swapped_activations = training.overflow_tier == TIER_SWAP ? training.overflow_bytes : 0,
        .train_together = training.together,
        .file_piece_bytes = transfer_bytes(&engine->model),
    };
    needs.store = store_needs(engine->store, engine_placement(engine));
    needs.store.tier_bytes[TIER_HOST] =
        size_add(needs.store.tier_bytes[TIER_HOST], teacher_feature_bytes(engine));
    if (engine->options.ema_source)
        needs.store.written_by_update = needs.store.tier_bytes[TIER_SWAP];
    int longest = engine->options.calls.longest_group;
    int tokens = engine_largest_part(engine).tokens;
    if (engine->options.training && longest > 0)
        needs.groups_per_pass = tokens / longest * engine_world(engine)->size;
    StagingNeeds *staging = &needs.store.staging;
    staging->slot_bytes[POOL_ACTIVATIONS] = training.slot_bytes;
    if (training.slot_bytes > 0)
        staging->fetches = MAX(staging->fetches, MOST_TOGETHER * engine->model.config.layers);
    return needs;
}

SharedNeeds engine_shared_needs(EngineNeeds needs) {
    return (SharedNeeds){arena_sizes_join(needs.inference, needs.training), needs.store.staging,
                         needs.store.exchange, needs.swapped_activations};
}

void engine_set_memory_options(Engine *engine, MemoryOptions memory) {
    assert(!engine->reserved);
    engine->options.memory = memory;
}

Status engine_reserve(Engine *engine) {
    engine->reserved = true;
    TRY(runtime_reserve(engine->runtime, engine_shared_needs(engine_needs(engine))));
    Status status = store_reserve(engine->store, engine_placement(engine));
    Device *device = engine->runtime->device;
    if (status == OK && engine->feature_rows > 0)
        status = device->allocate(device, MEMORY_PINNED, teacher_feature_bytes(engine),
                                  &engine->features);
    return AT(status, "the %s does not fit", engine->options.name);
}

/* Nodes may have different copies of a folder, or cards with different default types. */
static Status check_ranks_agree(const Engine *engine) {
    const EngineOptions *options = &engine->options;
    Schedule schedule = engine->training.schedule;
    double settings[] = {options->type,
                         options->bits,
                         options->temperature,
                         engine_placement(engine).stage,
                         options->initialisation.seed,
                         engine->model.trained_parameters,
                         engine->runtime->options.micro_batch_tokens,
                         engine->training.optim,
                         schedule.peak,
                         schedule.total};
    if (engine_world(engine)->size == 1)
        return OK;
    if (!world_agrees(engine_world(engine), random_hash(0, settings, sizeof settings)))
        return FAIL(ERR_INPUT,
                    "the ranks differ in the %s's type, stage, optimizer or schedule; give all the "
                    "same flags "
                    "and data, and pass --dtype if their GPUs differ",
                    options->name);
    if (!world_agrees(engine_world(engine),
                      random_derive(engine->fingerprint, engine->model.parameters)))
        return FAIL(ERR_INPUT,
                    "the ranks have different weights for the %s; copy %s to every node again",
                    options->name, options->folder);
    return OK;
}

Status engine_check_input(const Engine *engine, uint64_t hash) {
    if (!world_agrees(engine_world(engine), hash))
        return FAIL(
            ERR_INPUT,
            "the ranks have different rows; give every node the same data files and tokenizer");
    return OK;
}

Status engine_load(Engine *engine) {
    assert(!engine->options.only_planned);
    if (!engine->reserved)
        TRY(engine_reserve(engine));
    TRY(check_ranks_agree(engine));
    TRY(weights_load(&engine->source, &engine->model, engine->store));
    if (engine->source.keeps_adapter)
        TRY(peft_load(&engine->source.adapter, &engine->model, engine->store));
    if (engine->model.end_row && engine->options.end_row.wanted)
        TRY(weights_start_end_row(&engine->model, engine->store, engine->options.end_row.like));
    weights_keep_towers(&engine->source, &engine->model);
    return OK;
}

void engine_destroy(Engine *engine) {
    if (!engine)
        return;
    Device *device = engine->runtime->device;
    if (engine->features)
        device->release(device, MEMORY_PINNED, engine->features, teacher_feature_bytes(engine));
    weights_close(&engine->source);
    config_files_free(&engine->config_files);
    store_destroy(engine->store);
    model_free(&engine->model);
    free(engine->adapter_sizes);
    free(engine);
}

const EngineOptions *engine_options(const Engine *engine) {
    return &engine->options;
}

const Model *engine_model(const Engine *engine) {
    return &engine->model;
}

bool engine_has_score(const Engine *engine) {
    return engine->has_score;
}

uint64_t engine_fingerprint(const Engine *engine) {
    return engine->fingerprint;
}

Status engine_measure(Engine *engine, Update *update) {
    *update = (Update){.rate = schedule_rate(engine->adamw.schedule, engine->progress.applied),
                       .loss_scale = engine->progress.loss_scale.factor};
    engine_phase(engine, "update");
    TRY(store_gradient_norm(engine->store, &update->gradient_norm));
    update->gradient_norm /= update->loss_scale;
    if (engine_aux_loss_coef(engine) > 0)
        update->aux_loss = world_all_reduce(engine_world(engine), engine->aux_loss).sum;
    engine->aux_loss = 0;
    return OK;
}

static Status apply(Engine *engine, Update update) {
    TRY(store_update(engine->store, adamw_steps(&engine->adamw, engine->progress.applied,
                                                update.gradient_norm, update.loss_scale)));
    loss_scale_after_update(&engine->progress.loss_scale);
    engine->progress.applied++;
    engine->progress.skipped_in_a_row = 0;
    return OK;
}

Status engine_update(Engine *engine, Update update) {
    bool finite = isfinite(update.gradient_norm);
    engine_phase(engine, "update");
    if (finite && !update.vetoed)
        return apply(engine, update);
    store_drop_gradients(engine->store);
    engine->progress.skipped++;
    if (finite)
        return OK;
    if (loss_scale_after_overflow(&engine->progress.loss_scale)) {
        log_note("OVERFLOW! The %s's update is skipped, and its loss scale is now %.0f",
                 engine->options.name, engine->progress.loss_scale.factor);
        return OK;
    }
    if (++engine->progress.skipped_in_a_row == MAX_SKIPPED_IN_A_ROW)
        return FAIL(ERR_NUMERIC,
                    "the %s's gradient was not finite %d times in a row, so the run "
                    "stops and saves no model; lower the learning rate",
                    engine->options.name, MAX_SKIPPED_IN_A_ROW);
    log_warning("the %s's gradient is not finite; this update is skipped (%d so far)",
                engine->options.name, engine->progress.skipped);
    return OK;
}

void engine_drop_gradient(Engine *engine) {
    store_drop_gradients(engine->store);
}

Status engine_settle(Engine *engine) {
    store_settle(engine->store);
    return runtime_wait(engine->runtime, stream_mark(engine->runtime->streams.compute));
}

int engine_skipped_updates(const Engine *engine) {
    return engine->progress.skipped;
}

/* Of the values that a saved model's frozen matrices have, but for their factors. */
static int engine_base_bits(const Engine *engine) {
    int held = model_bits(&engine->model);
    return held || engine->model.lora.rank == 0 ? held : engine->source.base_bits;
}

Status engine_save(Engine *engine, const char *folder, SaveOptions options) {
    const Engine *trained = engine->options.ema_source ? engine->options.ema_source : engine;
    const Model *model = &engine->model;
    Training training = trained->training;
    ConfigChanges changes = {.scorer = model->head == HEAD_SCALAR,
                             .type = trained->options.type,
                             .vocabulary =
                                 options.vocabulary ? options.vocabulary : model->config.vocabulary,
                             .terminator = options.terminator,
                             .score_position = options.score_position,
                             .pad = options.pad,
                             .stops = options.stops,
                             .dropout = training.dropout_chosen ? training.dropout : -1};
    TRY(export_model(model, engine->store, changes.vocabulary,
                     (Destination){folder, .as_torch = options.as_torch, changes.type,
                                   options.shard_bytes, .origin = &engine->source.stored,
                                   .naming = engine->naming,
                                   .base_bits = engine_base_bits(engine)}));
    return folder ? config_save(&model->config, &engine->config_files, changes, folder) : OK;
}

Status engine_save_adapter(Engine *engine, const char *folder, const PeftBase *base,
                           const char *score_position) {
    return peft_save(&engine->model, engine->store, base,
                     (Destination){folder, .type = engine->options.type,
                                   .score_position = score_position,
                                   .base_bits = engine->options.bits});
}

Status engine_export(Engine *engine, const Tensor *tensor, StoreView view, float *values) {
    return tensor_export(tensor, engine->store, view, values);
}
