#include "orchestrator/train/trainer.h"

#include "base/counted.h"
#include "base/log.h"
#include "orchestrator/output/save_model.h"
#include "orchestrator/train/best_model.h"

static const double default_rates_at_82m[] = {
    [TRAINER_SFT] = 1e-4, [TRAINER_REWARD] = 1e-4, [TRAINER_DPO] = 1e-5, [TRAINER_KTO] = 1e-5};

static Status open_models(Trainer *trainer, const Settings *settings) {
    const ModelOptions *model = &settings->model, *ref = &settings->ref;
    TRY(training_run_open_model(&trainer->run, &trainer->model, model, model));
    TRY(model_folder_use_template(&trainer->model, model->chat_template, CHAT_TEMPLATE_FLAG));
    model_folder_train_scorer(&trainer->model, uses_lora(&settings->optimizer, model));
    trainer->model.encoder.joint = settings->data.joint_tokenization;
    if (!trainer->spec->has_reference)
        return OK;
    TRY(training_run_open_model(&trainer->run, &trainer->ref_model, ref->name_or_path ? ref : model,
                                ref));
    return model_folder_check_reference(&trainer->ref_model, &trainer->model);
}

static Status plan_steps(Trainer *trainer, const Settings *settings) {
    int *limit = &trainer->limit;
    Sampler *sampler = &trainer->sampler;
    int64_t step_rows =
        run_rows(&trainer->run.base, (int64_t)settings->batch.train_batch_size *
                                         settings->batch.gradient_accumulation_steps);
    TRY(model_folder_length(&trainer->model, "--max_seq_len", settings->lengths.max_seq_len,
                            INT32_MAX, limit));
    if (trainer->spec->has_reference)
        TRY(model_folder_length(&trainer->ref_model, "--max_seq_len", settings->lengths.max_seq_len,
                                *limit, limit));
    TRY(dataset_encode(&trainer->data, trainer->spec->examples, &trainer->model.encoder,
                       (TokenLimit){"--max_seq_len", *limit, settings->lengths.max_seq_len != AUTO},
                       step_rows));
    TRY(sampler_create(sampler, &settings->batch, settings->run.seed, trainer->data.train.count,
                       step_rows));
    log_note("%s of %s each, in %s", counted(sampler->steps, "step").text,
             counted(sampler->per_step, "row").text, counted(sampler->epochs, "epoch").text);
    return ALLOC(trainer->sequences,
                 (size_t)trainer->data.train.most_sequences * sampler->per_step);
}

static Status plan_memory(Trainer *trainer, const Settings *settings) {
    Run *run = &trainer->run.base;
    const Dataset *data = &trainer->data;
    TrainerKind kind = trainer->spec->kind;
    bool scores = kind == TRAINER_REWARD;
    const char *name = scores ? "reward model" : "model";
    int most_rows = MAX(trainer->sampler.per_step, data->eval.count);
    CallSizes calls = {dataset_longest(data), dataset_shortest(data),
                       MAX(data->train.most_tokens, data->eval.most_tokens) * most_rows};
    Role roles[] = {
        {.model = &settings->model,
         "",
         settings->offload.trained,
         .saved_twice = settings->evaluation.keep_best_model},
        {.model = &settings->ref, "ref_", settings->offload.reference, &settings->model}};

    if (trainer->spec->prepare)
        TRY(trainer->spec->prepare(trainer, &calls));

    Training training = hyperparameters_resolve(&settings->optimizer, &settings->model, name,
                                                trainer->model.parameters,
                                                default_rates_at_82m[kind], trainer->sampler.steps);
    EngineOptions options =
        model_folder_engine(&trainer->model, run, name, scores ? HEAD_SCALAR : HEAD_TOKENS, 1);
    options.initialisation.new_score = NEW_SCORE_RANDOM;
    options.calls = calls;
    options.update_tokens = calls.most_tokens / most_rows * trainer->sampler.per_step;
    options.training = &training;
    if (kind == TRAINER_SFT)
        options.end_row = model_folder_end_row(&trainer->model);
    TRY(run_create_engine(run, &options, &roles[0], &trainer->engine));
    if (kind == TRAINER_DPO)
        TRY(ALLOC(trainer->spare_sequences, 2 * (size_t)most_rows));
    if (trainer->spec->has_reference) {
        options = model_folder_engine(&trainer->ref_model, run, "reference", HEAD_TOKENS, 1);
        options.calls = calls;
        options.base_owner = run_base_owner(run, roles[0], roles[1], &options);
        TRY(run_create_engine(run, &options, &roles[1], &trainer->ref));
        TRY(ALLOC(trainer->ref_sums, 2 * (size_t)most_rows));
    }
    roles[0].more_evaluations = roles[1].more_evaluations = kind == TRAINER_KTO; /* for its KL */
    StepShape shape = {trainer->sampler.per_step, 1,
                       dataset_usual_row(data, trainer->sampler.per_step),
                       .fuses_head = kind == TRAINER_SFT};
    return run_plan(run, roles, trainer->ref ? 2 : 1,
                    (StepLoad){1, .rows_per_update = shape.rows, .shape = shape});
}

static void describe_for_checkpoints(Trainer *trainer) {
    Fingerprint *fingerprint = &trainer->run.fingerprint;
    trainer->run.data_files = &trainer->data.rows.store.files;
    fingerprint_add_run(fingerprint, &trainer->run.base, &trainer->data, &trainer->sampler);
    fingerprint_add_number(fingerprint, "--max_seq_len", trainer->limit);
    fingerprint_add_chat(fingerprint, "chat template", &trainer->model.encoder.chat);
    if (trainer->run.trainer == TRAINER_REWARD)
        fingerprint_add(fingerprint, true, "--score_position", "%s",
                        model_folder_score_position(&trainer->model));
    trainer->run.entries[0] = (CheckpointEntry){"epoch_loss", .number = &trainer->epoch_loss};
}

static Sequences gather(const Trainer *trainer, BatchIndices batch) {
    const Examples *examples = &trainer->data.train;
    int count = 0;
    for (int i = 0; i < batch.count; i++) {
        Example example = examples->items[batch.examples[i]];
        for (int s = 0; s < example.count; s++)
            trainer->sequences[count++] = examples->sequences[example.first + s];
    }
    return (Sequences){trainer->sequences, count};
}

static void print_throughput(const Trainer *trainer, int rows, int64_t tokens, double seconds) {
    double operations =
        training_passes(trainer->engine) * forward_operations(&trainer->model.config, rows, tokens);
    log_script("Model Parameters: %.3f B, Latency: %.2fs, TFLOPs: %.2f, Samples/sec: %.2f, "
               "Time/seq %.2fs, Batch Size: %d, Sequence Length: %d",
               trainer->model.parameters / 1e9, seconds, operations / seconds / 1e12,
               rows / seconds, seconds / rows, rows, (int)((double)tokens / rows));
}

static Status step(void *context, BatchIndices batch) {
    Trainer *trainer = context;
    const TrainingOptions *options = &trainer->run.options;
    const Sampler *sampler = &trainer->sampler;
    bool language = engine_model(trainer->engine)->head == HEAD_TOKENS;
    if (batch.index == 0)
        sampler_print_epoch(sampler, batch, "Micro",
                            run_rows(&trainer->run.base, options->batch->train_batch_size));

    double began = clock_seconds(), loss;
    Sequences sequences = gather(trainer, batch);
    Update update;
    TRY(trainer->spec->learn(trainer, sequences, &loss));
    double learned = clock_seconds();
    TRY(engine_measure(trainer->engine, &update));
    TRY(engine_update(trainer->engine, update));
    TRY(engine_settle(trainer->engine));
    double seconds = clock_seconds() - began, aux_loss_coef = engine_aux_loss_coef(trainer->engine);
    loss += aux_loss_coef * update.aux_loss;
    int64_t tokens =
        sequences_tokens(sequences) + (language ? sequences.count : 0); /* the last targets */

    trainer->epoch_loss = (batch.index > 0 ? trainer->epoch_loss : 0) + loss;
    if (options->log->print_loss)
        log_result("Epoch: %d, Step: %d, Rank: 0, loss = %s", batch.epoch, batch.index,
                   decimal(loss).text);
    if (language)
        print_throughput(trainer, sequences.count, tokens, seconds);
    else if (batch.ends_epoch)
        log_script("Epoch %d/%d with loss %s", batch.epoch + 1, sampler->epochs,
                   decimal(trainer->epoch_loss / (batch.index + 1)).text);
    return training_run_record(&trainer->run, "train", batch.step + 1,
                               (Metric[]){{"epoch", batch.epoch + 1},
                                          {"loss", loss},
                                          metric_if(aux_loss_coef > 0, "aux_loss", update.aux_loss),
                                          {"grad_norm", update.gradient_norm},
                                          {"lr", update.rate},
                                          {"loss_scale", update.loss_scale},
                                          {"tokens", tokens},
                                          {"seconds", seconds},
                                          {"update_seconds", began + seconds - learned},
                                          {0}});
}

static Status evaluate(void *context, int steps) {
    Trainer *trainer = context;
    TrainingRun *run = &trainer->run;
    const EvaluationOptions *options = run->options.evaluation;
    int epoch = sampler_epoch_ended(&trainer->sampler, steps);
    bool due = epoch >= 0 || (options->eval_interval > 0 && steps % options->eval_interval == 0);
    if (options->keep_best_model && steps == run->resumed_steps)
        TRY(best_model_recall(run, &trainer->best));
    if (trainer->data.eval.count == 0 || !due)
        return OK;
    TRY(trainer->spec->evaluate(trainer, steps, epoch));
    return options->keep_best_model && steps > 0
               ? best_model_consider(run, &trainer->model, trainer->engine, &trainer->best)
               : OK;
}

/* All checks of the input are here, where a dry run and a pipeline reach them too. */
static Status prepare(Trainer *trainer, const Settings *settings) {
    const TrainerSpec *spec = trainer->spec;
    TRY(loop_open(&trainer->run, spec->kind, settings_for_training(settings)));
    TRY(data_sources_read(&trainer->data.rows, &settings->data, settings->run.seed,
                          spec->kind == TRAINER_SFT ? STAGE_SFT : STAGE_REWARD,
                          example_fields(spec->examples)));
    if (settings->run.stop_after == STOP_AFTER_DATA)
        return OK;
    TRY(open_models(trainer, settings));
    TRY(plan_steps(trainer, settings));
    TRY(best_model_check(&trainer->run, trainer->data.eval.count));
    TRY(plan_memory(trainer, settings));
    if (!run_only_plans(&trainer->run.base))
        describe_for_checkpoints(trainer);
    return OK;
}

static Status train(Trainer *trainer) {
    TrainingRun *run = &trainer->run;
    TRY(loop_begin(run));
    if (run->output.found.finished)
        return OK;
    for (int i = 0; i < run->base.role_count; i++)
        TRY(engine_load(run->base.roles[i].engine));
    log_script("***** Running training *****");
    TRY(loop_run(run, &trainer->sampler, (LoopCallbacks){trainer, evaluate, step}));
    TRY(check_not_diverged(trainer->engine, examples_first(&trainer->data.train, 1)));
    if (run->output.target) {
        log_script("%s", trainer->spec->saving_message);
        TRY(save_model(run, &trainer->model, trainer->engine, SAVED_MODEL));
    }
    return best_model_finish(run, &trainer->best);
}

Status trainer_run(const Settings *settings, const TrainerSpec *spec) {
    Trainer *trainer = &(Trainer){.spec = spec, .loss = &settings->loss};
    Status status = prepare(trainer, settings);
    if (status == OK && !run_only_plans(&trainer->run.base))
        status = train(trainer);
    if (!run_should_close(status))
        return status;
    free(trainer->sequences);
    free(trainer->ref_sums);
    free(trainer->spare_sequences);

    engine_destroy(trainer->ref);
    engine_destroy(trainer->engine);
    sampler_free(&trainer->sampler);
    model_folder_close(&trainer->model);
    model_folder_close(&trainer->ref_model);
    dataset_free(&trainer->data);
    training_run_close(&trainer->run);
    return status;
}
