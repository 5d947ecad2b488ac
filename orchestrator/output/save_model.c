#include "orchestrator/output/save_model.h"

#include <math.h>

#include "base/log.h"
#include "engine/model/family.h"
#include "orchestrator/output/model_card.h"
#include "orchestrator/output/run_state.h"

static void keep_first(void *output, GroupOutputs reading) {
    *(float *)output = reading.outputs[0];
}

Status check_not_diverged(Engine *engine, Sequences sample) {
    float output = NAN;
    TRY(engine_evaluate(engine, sequences_group(sample, 0), (Objective){keep_first, &output, 0}));
    if (!isfinite(output))
        return FAIL(ERR_NUMERIC,
                    "the %s has diverged, and its outputs are not finite, so nothing is "
                    "saved; lower the learning rate",
                    engine_options(engine)->name);
    return OK;
}

/* An adapter must make the model when it is put on files that exist. */
static bool writes_adapter(const ModelFolder *source, const Engine *engine) {
    if (engine_model(engine)->lora.rank == 0)
        return false;
    bool merged = source->adapter.text[0] && !engine_keeps_adapter(engine_options(engine));
    const char *obstacle = source->checkpoint.state ? "began from a checkpoint"
                           : merged                 ? "began with another one merged in"
                           : source->config.from_upstream && model_folder_has_score(source)
                               ? "began as one of DeepSpeed-Chat's"
                           : source->config.added_rows > 0
                               ? "has a larger vocabulary than its start"
                           : !source->weights.present ? "began with random weights"
                                                      : NULL;
    if (obstacle)
        log_note("no adapter is saved beside the merged %s, which %s", engine_options(engine)->name,
                 obstacle);
    return !obstacle;
}

static Status write_adapter(const ModelFolder *source, Engine *engine, SaveOptions options,
                            const char *fresh) {
    Path folder;
    PeftBase base = source->base;
    base.digest = source->weights.digest;
    TRY(output_final_path(source->absolute_name.text, &base.name));
    TRY(path_join(&folder, fresh, ADAPTER_FOLDER));
    TRY(folder_create(folder.text));
    TRY(tokenizer_save(source->encoder.tokenizer, folder.text, options.pad));
    return engine_save_adapter(engine, folder.text, &base, options.score_position);
}

/* DeepSpeed-Chat's critic loader sizes the table by the tokenizer, to which for Llama it adds a pad
 * token, and passes over a table of any other size in silence. */
static int upstream_vocabulary(const ModelFolder *source) {
    const Tokenizer *tokenizer = source->encoder.tokenizer;
    bool gains_pad =
        source->has_sentencepiece && strcmp(source->config.family->model_type, "llama") == 0;
    return CEIL_DIV(tokenizer_size(tokenizer) + gains_pad, 8) * 8;
}

/* A tool call may end in another token than the terminator, at which other programs must stop too.
 */
SaveOptions save_options(const ModelFolder *source, HeadKind head, const ExportOptions *export) {
    const Chat *chat = &source->encoder.chat;
    SaveOptions options = {chat->terminator, .pad = -1, export->max_shard_size,
                           .as_torch = export->save_format == SAVE_BIN};
    for (int i = 0; i < CHAT_STOP_COUNT; i++)
        stop_tokens_add(&options.stops, chat_stops(chat).ids[i]);
    if (head == HEAD_SCALAR) {
        options.pad = source->encoder.pad;
        options.score_position = model_folder_score_position(source);
        options.vocabulary = options.as_torch ? upstream_vocabulary(source) : 0;
    }
    return options;
}

/* Writes the weights, the configs, the tokenizer and any adapter into an empty folder. All ranks
 * but the first pass NULL for it, and send their shards. */
static Status write_model(const ModelFolder *source, Engine *engine, const ExportOptions *export,
                          const char *folder) {
    SaveOptions options = save_options(source, engine_model(engine)->head, export);
    if (folder)
        TRY(tokenizer_save(source->encoder.tokenizer, folder, options.pad));
    if (writes_adapter(source, engine))
        TRY(folder ? write_adapter(source, engine, options, folder)
                   : engine_save_adapter(engine, NULL, NULL, NULL));
    return engine_save(engine, folder, options);
}

Status replace_model(const char *run, SavedModel folder,
                     Status (*fill)(void *context, const char *empty), void *context) {
    Path model, partial;
    TRY(saved_model_path(&model, run, folder));
    TRY(path_join(&partial, model.text, SAVING_FOLDER));
    TRY(folder_remove(partial.text));
    TRY(folder_create(partial.text));
    Status status = fill(context, partial.text);
    if (status != OK) {
        folder_discard(partial.text);
        return AT(status, "while saving %s", model.text);
    }
    status = run_files_remove_model(run, folder);
    if (status == OK)
        status = run_files_move(partial.text, model.text);
    return AT(status, "the new model is in %s, and could not be moved up", partial.text);
}

typedef struct {
    const TrainingRun *run;
    const ModelFolder *source;
    Engine *engine;
    const char *record; /* NULL, unless it is the best model */
} Saving;

static Status write_cards(const Saving *saving, const char *folder) {
    const TrainingRun *run = saving->run;
    Path adapter;
    Text json = {0};
    cJSON *job = NULL;
    Status status;
    text_printf(&json, "{\"trainer\": \"%s\",\n", trainer_names[run->trainer]);
    run_state_write_job(run, &json);
    text_printf(&json, "}");
    TRY_GOTO(text_status(&json));
    TRY_GOTO(json_parse(text_str(&json), "the run's settings", 1, &job));
    CardFacts facts = {saving->source, engine_model(saving->engine)->head, job,
                       run->output.folder.text, .step = run->steps};
    TRY_GOTO(model_card_write(folder, facts));
    TRY_GOTO(path_join(&adapter, folder, ADAPTER_FOLDER));
    facts.of_adapter = true;
    status = path_is_folder(adapter.text) ? model_card_write(adapter.text, facts) : OK;
done:
    cJSON_Delete(job);
    text_free(&json);
    return status;
}

/* The record comes last, here and in the move, so it marks a model that is whole. */
static Status fill_folder(void *context, const char *folder) {
    const Saving *saving = context;
    TRY(write_model(saving->source, saving->engine, saving->run->options.export, folder));
    TRY(write_cards(saving, folder));
    return saving->record ? file_write(folder, BEST_RECORD, str_from(saving->record)) : OK;
}

/* Rank 0 writes what the others send it. They wait, since a later step may read the folder. */
static Status save(Saving saving, SavedModel folder) {
    const TrainingRun *run = saving.run;
    double timeout = run_lift_timeout(&run->base);
    TRY(run->base.world->rank == 0
            ? replace_model(run->output.folder.text, folder, fill_folder, &saving)
            : write_model(saving.source, saving.engine, run->options.export, NULL));
    run_restore_timeout(&run->base, timeout);
    return OK;
}

Status save_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                  SavedModel folder) {
    return save((Saving){run, source, engine, NULL}, folder);
}

Status save_best_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                       SavedModel folder, const char *record) {
    return save((Saving){run, source, engine, record}, folder);
}

Status recall_best_model(const TrainingRun *run, SavedModel folder, cJSON **record) {
    Path model, partial;
    *record = NULL;
    TRY(saved_model_path(&model, run->output.folder.text, folder));
    TRY(path_join(&partial, model.text, SAVING_FOLDER));
    TRY(folder_has(partial.text, BEST_RECORD) ? run_files_move(partial.text, model.text)
                                              : folder_remove(partial.text));
    return folder_has(model.text, BEST_RECORD) ? json_load(model.text, BEST_RECORD, record) : OK;
}
