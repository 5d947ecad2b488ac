#include "orchestrator/infer/inference.h"

#include "base/log.h"

static Status open_model(Inference *job) {
    const Settings *settings = job->settings;
    TRY(model_folder_open_in(&job->model, settings->model.name_or_path, &settings->load,
                             settings->model.bits, false));
    job->model.encoder.joint = settings->data.joint_tokenization;
    return model_folder_use_template(&job->model, settings->model.chat_template,
                                     CHAT_TEMPLATE_FLAG);
}

Status inference_open(Inference *job) {
    TRY(run_open(&job->run, &job->settings->run, NULL));
    return open_model(job);
}

void inference_close(Inference *job) {
    text_free(&job->line);
    rollout_free(&job->rollout);
    engine_destroy(job->engine);
    model_folder_close(&job->model);
    dataset_free(&job->data);
    run_close(&job->run);
}

Status inference_make_texts(Inference *job, Examples *texts, const Rows *rows, ExampleKind kind) {
    int given = job->settings->lengths.max_seq_len, limit;
    TRY(model_folder_length(&job->model, "--max_seq_len", given, INT32_MAX, &limit));
    TRY(examples_make(texts, rows, kind, &job->model.encoder, limit));
    if (texts->first_over_limit.file && given == AUTO)
        return FAIL(ERR_INPUT,
                    "%s:%zu: the text is beyond the context of %s; --max_seq_len %d "
                    "cuts such texts as training does",
                    texts->first_over_limit.file, texts->first_over_limit.line, job->model.name,
                    limit);
    if (texts->cut > 0)
        log_note("%d of %d rows are cut to %d tokens", texts->cut, texts->count, limit);
    return OK;
}

static Status load(Inference *job, const EngineOptions *options) {
    return run_load_frozen(&job->run, options, (Role){.model = &job->settings->model, ""},
                           &job->engine);
}

Status inference_load_for_texts(Inference *job, const Examples *texts, HeadKind head) {
    EngineOptions options =
        model_folder_engine(&job->model, &job->run, head == HEAD_SCALAR ? "reward model" : "model",
                            head, job->settings->generation.temperature);
    options.calls = (CallSizes){texts->longest, texts->shortest,
                                sequences_tokens(examples_first(texts, texts->count))};
    return load(job, &options);
}

Status inference_load_for_generation(Inference *job, RolloutLimits limits, TokenCallback callback) {
    EngineOptions options = model_folder_engine(&job->model, &job->run, "model", HEAD_TOKENS,
                                                job->settings->generation.temperature);
    options.generation = limits;
    options.usual_prompt = examples_usual_prompt(&job->data.train);
    options.common_prompt = examples_common_prompt(&job->data.train);
    options.callback = callback;
    generation_configure(&options, &job->settings->generation, &job->model);
    return load(job, &options);
}

Status inference_run(const Settings *settings, ExampleKind kind, Status (*work)(Inference *)) {
    Inference job = {.settings = settings};
    Status status;
    TRY_GOTO(run_open(&job.run, &settings->run, NULL));
    TRY_GOTO(data_sources_read_all(&job.data.rows, &settings->data, example_fields(kind)));
    TRY_GOTO(open_model(&job));
    TRY_GOTO(dataset_skip_refused(&job.data.rows, kind, &job.model.encoder));
    TRY_GOTO(dataset_show_first_row(&job.data.rows.train, &job.model.encoder));
    status = work(&job);
done:
    inference_close(&job);
    return status;
}
