#include "orchestrator/dataset.h"

#include "base/log.h"

static Status read_files(Rows *rows, Words paths, unsigned fields) {
    for (int i = 0; i < paths.count; i++)
        TRY(rows_read(rows, paths.items[i], fields));
    return OK;
}

Status dataset_read(Dataset *data, const Settings *settings, Stage stage, ExampleKind kind) {
    Split split;
    if (settings->data_split)
        TRY(split_parse(settings->data_split, &split));
    TRY(read_files(&data->train_rows, settings->data_path, example_fields(kind)));
    TRY(read_files(&data->eval_rows, settings->eval_data_path, example_fields(kind)));
    if (settings->hold_out && settings->eval_data_path.count == 0)
        TRY(rows_hold_out(&data->train_rows, settings->hold_out_seed, &data->eval_rows));
    if (!settings->data_split || settings->data_path.count == 0)
        return OK;
    size_t train_rows = data->train_rows.count, eval_rows = data->eval_rows.count;
    TRY(rows_keep_share(&data->train_rows, &split, stage, settings->seed));
    TRY(rows_keep_share(&data->eval_rows, &split, stage, settings->seed));
    log_note(
        "--data_split %s gives step %d %zu of %zu training rows, and %zu of %zu evaluation rows",
        settings->data_split, stage + 1, data->train_rows.count, train_rows, data->eval_rows.count,
        eval_rows);
    if (data->train_rows.count == 0)
        return FAIL(ERR_INPUT, "--data_split %s leaves step %d no rows; give it a larger share",
                    settings->data_split, stage + 1);
    return OK;
}

static void report(const char *part, const Rows *rows, const Examples *examples, int limit) {
    log_note("%s rows: %d of %zu used (%d cut to %d tokens); skipped: %d with too long a prompt, "
             "%d with equal answers",
             part, examples->count, rows->count, examples->cut, limit, examples->too_long,
             examples->equal);
}

Status dataset_encode(Dataset *data, ExampleKind kind, Encoder *encoder, int limit,
                      const char *limit_flag, int64_t step_rows) {
    if (!encoder->tokenizer || data->train_rows.count == 0) {
        int tokens = example_fields(kind) & FIELD_REJECTED ? 2 * limit : limit;
        data->train = (Examples){.count = (int)MIN(step_rows, INT32_MAX), .longest = tokens};
        log_note("the plan assumes rows of %s %d", limit_flag, limit);
        return OK;
    }
    TRY(examples_make(&data->train, &data->train_rows, kind, encoder, limit));
    TRY(examples_make(&data->eval, &data->eval_rows, kind, encoder, limit));
    report("training", &data->train_rows, &data->train, limit);
    if (data->eval_rows.count > 0)
        report("evaluation", &data->eval_rows, &data->eval, limit);
    if (encoder->straddled > 0)
        log_warning(
            "in %d texts one token spans the prompt's end and the answer's start, so the "
            "prompt alone ends in tokens that training never sees; if it ends with a space, "
            "move that into the answer",
            encoder->straddled);
    if (data->eval_rows.count > 0 && data->eval.count == 0)
        log_warning("no evaluation row is left, so there will be no evaluation");
    if (data->train.count > 0)
        return OK;
    if (data->train.too_long == 0)
        return FAIL(ERR_INPUT,
                    "no row is left to train on: \"chosen\" and \"rejected\" do not "
                    "differ within %s %d",
                    limit_flag, limit);
    return FAIL(ERR_INPUT, "no row is left to train on; raise %s, which is %d", limit_flag, limit);
}

void dataset_free(Dataset *data) {
    examples_free(&data->train);
    examples_free(&data->eval);
    rows_free(&data->train_rows);
    rows_free(&data->eval_rows);
}
