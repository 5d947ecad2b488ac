/* From the words of --data_path and --eval_data_path to rows: files, folders, names on the Hub and
 * DeepSpeed-Chat's data sets, divided among the stages and blended. */
#pragma once

#include "data/rows/rows.h"
#include "orchestrator/options.h"

typedef struct {
    Words data_path, eval_data_path, sft_only_data_path;
    const char *data_split, *data_columns, *data_encoding; /* each may be NULL */
    bool skip_bad_rows, legacy_splits, joint_tokenization;
    bool hold_out; /* take the evaluation rows from the training files, as a pipeline does */
    int hold_out_seed;
} DataOptions;

/* Zeroed, it is empty. Once read, it may not move. */
typedef struct {
    RowStore store;
    Rows train, eval;
    bool skip_bad_rows;
} DataSources;

/* A stage's share of both parts. It comes before any model is opened, so that a bad row costs no
 * download. */
MUST_USE Status data_sources_read(DataSources *sources, const DataOptions *options, int seed,
                                  Stage stage, Fields fields);

/* For the commands that train nothing: all rows of --data_path, in order, as `train`. Test files
 * count only where there are no others. */
MUST_USE Status data_sources_read_all(DataSources *sources, const DataOptions *options,
                                      Fields fields);

/* Whether both words select the same one of DeepSpeed-Chat's data sets, or none. */
bool data_sources_read_alike(const char *word, const char *other);

void data_sources_free(DataSources *sources);
