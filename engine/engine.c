/* An engine's life: creating, loading, updating and saving. */
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "engine/internal.h"

enum { MAX_SKIPPED_IN_A_ROW = 3 };

static Status plan(Engine *engine) {
    const EngineOptions *options = &engine->options;
    Model *model = &engine->model;
    ModelConfig config;
    TRY(config_load(options->folder, &config));
    TRY(model_create(model, &config, options->head));
    TRY(weights_open(&engine->source, options->folder, model, options->initialisation));
    engine->has_score = weights_have_score(&engine->source, model);
    TRY(store_create(engine->runtime, model->segments, model->segment_count, options->type,
                     options->training != NULL, &engine->store));
    if (options->longest_group > 0)
        engine_plan_passes(engine);
    if (options->generation.episodes > 0)
        engine_plan_generation(engine);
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
        engine->adamw = (AdamW){engine->training.schedule, engine->training.weight_decay, 0};
    }
    Status status = plan(engine);
    if (status != OK)
        engine_destroy(engine);
    *created = status == OK ? engine : NULL;
    return status;
}

Status engine_load(Engine *engine) {
    TRY(runtime_reserve(engine->runtime));
    Status status = store_reserve(engine->store);
    TRY(AT(status, "the %s does not fit", engine->options.name));
    TRY(weights_load(&engine->source, &engine->model, engine->store));
    weights_close(&engine->source);
    return OK;
}

void engine_destroy(Engine *engine) {
    if (!engine)
        return;
    store_destroy(engine->store);
    weights_close(&engine->source);
    model_free(&engine->model);
    free(engine);
}

const Model *engine_model(const Engine *engine) {
    return &engine->model;
}

bool engine_has_score(const Engine *engine) {
    return engine->has_score;
}

Status engine_measure(Engine *engine, Update *update) {
    update->rate = schedule_rate(engine->adamw.schedule, engine->adamw.applied);
    return store_gradient_norm(engine->store, &update->gradient_norm);
}

Status engine_update(Engine *engine, Update update) {
    if (isfinite(update.gradient_norm)) {
        store_update(engine->store, adamw_step(&engine->adamw, update.gradient_norm));
        engine->adamw.applied++;
        engine->skipped_in_a_row = 0;
        return OK;
    }
    store_drop_gradients(engine->store);
    engine->skipped++;
    if (++engine->skipped_in_a_row == MAX_SKIPPED_IN_A_ROW)
        return FAIL(ERR_NUMERIC,
                    "the %s's gradient was not finite %d times in a row, so the run "
                    "stops and saves nothing; lower the learning rate",
                    engine->options.name, MAX_SKIPPED_IN_A_ROW);
    log_warning("the %s's gradient is not finite; this update is skipped (%d so far)",
                engine->options.name, engine->skipped);
    return OK;
}

int engine_skipped_updates(const Engine *engine) {
    return engine->skipped;
}

Status engine_save(Engine *engine, const char *folder, SaveOptions options) {
    DataType type = engine->options.type;
    ConfigChanges changes = {.scorer = engine->model.head == HEAD_SCALAR,
                             .type = type,
                             .terminator = options.terminator,
                             .pad = options.pad,
                             .dropout =
                                 engine->training.dropout > 0 ? engine->training.dropout : -1};
    TRY(weights_save(&engine->model, engine->store, type, options.shard_bytes, folder));
    return config_save(&engine->model.config, engine->options.folder, changes, folder);
}

Status engine_export(Engine *engine, const Tensor *tensor, StoreView view, float *values) {
    return weights_export(tensor, engine->store, view, values);
}
