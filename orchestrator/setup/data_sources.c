#include "orchestrator/setup/data_sources.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "data/formats/encoding.h"
#include "data/hub/datasets.h"
#include "data/rows/read.h"

#define NAMED_SPLIT "2,4,4"

/* A word of a flag, and the files that it stands for. */
typedef struct {
    const char *word;
    const NamedSet *set; /* NULL unless it has DeepSpeed-Chat's rule */
    DataFiles files;
} Input;

typedef struct {
    Input *items;
    int count;
} Inputs;

typedef struct {
    DataSources *sources;
    const DataOptions *options;
    Stage stage;
    int seed;
    ReadOptions read;
    Inputs data, sft_only, eval; /* of --data_path, --sft_only_data_path and --eval_data_path */
} Reader;

/* Rows that are divided together: those of one named set, or of all other words. */
typedef struct {
    Rows train, eval;
    Outlines *outlines; /* of `train`, if some of it may be held out */
} Group;

typedef enum { FOR_TRAINING, FOR_EVALUATION, FOR_INFERENCE } Purpose;

/* ---- From words to files ---- */

/* A file is the user's own, whatever its path holds. */
static const NamedSet *set_named_by(const char *word) {
    return path_is_file(word) ? NULL : named_set_find(word);
}

bool data_sources_read_alike(const char *word, const char *other) {
    return set_named_by(word) == set_named_by(other);
}

/* DeepSpeed-Chat's scripts run two folders below the one that holds data/. */
static Status find_json_files(DataFiles *files) {
    static const char *const folders[] = {"data", "../data", "../../data"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        Path train, eval;
        TRY(path_join(&train, folders[i], "train.json"));
        TRY(path_join(&eval, folders[i], "eval.json"));
        if (path_is_file(train.text)) {
            TRY(file_list_add(&files->train, train.text));
            return file_list_add(&files->test, eval.text);
        }
    }
    return FAIL(ERR_INPUT, LOCAL_JSON_FILE " means data/train.json and data/eval.json, in this "
                                           "folder or one of the two above it; put them there, or "
                                           "name your files with --data_path and --eval_data_path");
}

static Status find_files(Input *input, bool legacy) {
    const char *word = input->word;
    const NamedSet *set = input->set;
    DataFiles *files = &input->files;
    bool on_hub = hub_names_data_set(word);
    if (access(word, F_OK) == 0 || (!on_hub && !(set && strcmp(word, set->name) == 0)))
        return data_files_list(word, legacy, files);
    if (!set)
        return hub_resolve_data_set((HubDataSet){word, .legacy_splits = legacy}, files);
    if (strcmp(set->name, LOCAL_JSON_FILE) == 0)
        return find_json_files(files);
    return hub_resolve_data_set((HubDataSet){on_hub || !set->hub_name ? word : set->hub_name,
                                             set->config, "train",
                                             set->eval_split ? set->eval_split : "", legacy},
                                files);
}

static Status find_inputs(const DataOptions *options, Words words, Purpose purpose,
                          Inputs *inputs) {
    TRY(ALLOC(inputs->items, words.count));
    for (int i = 0; i < words.count; i++) {
        Input *input = &inputs->items[inputs->count++];
        *input = (Input){words.items[i], .set = set_named_by(words.items[i])};
        if (input->set && options->data_columns)
            log_warning("--data_columns does not apply to %s, which has its own rule", input->word);
        TRY(find_files(input, options->legacy_splits));
        if (purpose == FOR_TRAINING && input->files.train.count == 0)
            return FAIL(ERR_INPUT, "%s has only test files; to train on one, name the file itself",
                        input->word);
    }
    return OK;
}

static void inputs_free(Inputs *inputs) {
    for (int i = 0; i < inputs->count; i++)
        data_files_free(&inputs->items[i].files);
    free(inputs->items);
}

/* Such a set is evaluated on a tenth of its training rows, which it is never trained on. */
static bool splits_off_tenth(const Input *input) {
    return input->set && !input->set->eval_split && input->files.train.count > 0;
}

/* ---- No file is both trained on and evaluated on ---- */

/* The files on one side, as the inputs' own lists. */
typedef struct {
    FileList **lists;
    int count;
    FileList all; /* a copy of what they held at first */
} Side;

static Status side_add(Side *side, FileList *files) {
    side->lists[side->count++] = files;
    for (size_t i = 0; i < files->count; i++)
        TRY(file_list_add(&side->all, files->paths[i]));
    return OK;
}

static Status list_sides(const Reader *reader, Side *training, Side *evaluation) {
    int trained = reader->data.count + reader->sft_only.count;
    TRY(ALLOC(training->lists, trained));
    TRY(ALLOC(evaluation->lists, trained + reader->eval.count));
    for (int i = 0; i < trained; i++) {
        Input *input = i < reader->data.count ? &reader->data.items[i]
                                              : &reader->sft_only.items[i - reader->data.count];
        TRY(side_add(training, &input->files.train));
        if (reader->eval.count == 0)
            TRY(side_add(evaluation, &input->files.test));
    }
    for (Input *input = reader->eval.items; input < reader->eval.items + reader->eval.count;
         input++) {
        DataFiles *files = &input->files;
        if (splits_off_tenth(input))
            continue;
        if (files->test.count > 0) /* or they would stand in for test files that are left out */
            file_list_free(&files->train);
        TRY(side_add(evaluation, files->test.count > 0 ? &files->test : &files->train));
    }
    return OK;
}

static Status has_own_files(const Side *side, const Side *other, bool *has) {
    FileList own = {0};
    Status status = file_list_subtract(&side->all, &other->all, &own);
    *has = own.count > 0;
    file_list_free(&own);
    return status;
}

static Status leave_out(const Side *side, const Side *other, const char *why) {
    for (int i = 0; i < side->count; i++) {
        FileList *files = side->lists[i], own = {0};
        Status status = file_list_subtract(files, &other->all, &own);
        size_t first = 0;
        while (first < own.count && strcmp(own.paths[first], files->paths[first]) == 0)
            first++;
        if (status == OK && own.count < files->count)
            log_note("%s%s %s", files->paths[first],
                     files->count - own.count > 1 ? ", like others beside it," : "", why);
        file_list_free(files);
        *files = own;
        TRY(status);
    }
    return OK;
}

/* To name one thing in both flags is to ask for the figures on the training rows. */
static Status allow_if_named_twice(const Reader *reader, const char *file) {
    for (int i = 0; i < reader->data.count; i++) {
        for (int j = 0; j < reader->eval.count; j++) {
            const char *word = reader->data.items[i].word, *other = reader->eval.items[j].word;
            if (strcmp(word, other) == 0 || paths_are_same(word, other)) {
                log_warning("%s is both --data_path and --eval_data_path, so the evaluation is of "
                            "the training rows",
                            word);
                return OK;
            }
        }
    }
    return FAIL(
        ERR_INPUT,
        "--data_path has nothing to train on but the files of --eval_data_path, such as %s; "
        "add training files, or leave that flag out",
        file);
}

/* A file that --eval_data_path names is not trained on, unless nothing else could be. The test
 * split of a folder or a data set gives way to its train split instead. */
static Status separate_sides(const Reader *reader, const Side *training, const Side *evaluation) {
    bool trains_on_others, evaluates_on_others;
    TRY(has_own_files(training, evaluation, &trains_on_others));
    TRY(has_own_files(evaluation, training, &evaluates_on_others));
    if (reader->eval.count > 0 && trains_on_others)
        return leave_out(training, evaluation, "is for evaluation, and is not trained on");
    if (reader->eval.count == 0 || evaluates_on_others)
        return leave_out(evaluation, training, "is trained on, and is left out of the evaluation");
    return allow_if_named_twice(reader, training->all.paths[0]);
}

static Status separate_files(const Reader *reader) {
    Side training = {0}, evaluation = {0};
    Status status = list_sides(reader, &training, &evaluation);
    if (status == OK && training.all.count > 0)
        status = separate_sides(reader, &training, &evaluation);
    free(training.lists);
    free(evaluation.lists);
    file_list_free(&training.all);
    file_list_free(&evaluation.all);
    return status;
}

/* ---- From files to rows ---- */

static Status read_files(const Reader *reader, const Input *input, bool test, Outlines *outlines,
                         Rows *rows) {
    const FileList *files = test ? &input->files.test : &input->files.train;
    ReadOptions options = reader->read;
    Path label;
    options.set = input->set;
    options.outlines = outlines;
    TRY(path_format(&label, test ? "%s (evaluation)" : "%s", input->word));
    return files->count > 0 ? rows_read(rows, files, label.text, &options) : OK;
}

static Status read_input(const Reader *reader, const Input *input, Purpose purpose, Group *group) {
    if (splits_off_tenth(input)) {
        TRY(read_files(reader, input, false, NULL, &group->train));
        return rows_split_off_tenth(&group->train, reader->seed, &group->eval);
    }
    if (purpose == FOR_EVALUATION)
        return read_files(reader, input, input->files.test.count > 0, NULL, &group->eval);
    TRY(read_files(reader, input, false, group->outlines, &group->train));
    return reader->eval.count == 0 ? read_files(reader, input, true, NULL, &group->eval) : OK;
}

/* Takes the stage's share of a part, and adds it to `all`. */
static Status add_share(const Reader *reader, const char *weights, const char *part, Rows *rows,
                        Rows *all) {
    size_t count = rows->count;
    Split split;
    if (weights && count > 0) {
        TRY(split_parse(weights, &split));
        TRY(rows_keep_share(rows, &split, reader->stage, reader->seed));
        log_note("--data_split %s gives step %d %zu of %zu %s rows", weights, reader->stage + 1,
                 rows->count, count, part);
    }
    rows_close_gaps(rows);
    return rows_take(all, rows);
}

/* The group that starts at input `first`. */
static Status read_group(const Reader *reader, Inputs inputs, int first, Purpose purpose,
                         Group *group) {
    const DataOptions *options = reader->options;
    uint64_t seed = options->hold_out_seed;
    bool named = inputs.items[first].set != NULL;
    const char *weights = options->data_split ? options->data_split : named ? NAMED_SPLIT : NULL;
    for (int i = first; i < (named ? first + 1 : inputs.count); i++)
        if (i == first || !inputs.items[i].set)
            TRY(read_input(reader, &inputs.items[i], purpose, group));
    if (purpose == FOR_TRAINING) {
        if (options->hold_out && reader->eval.count + group->eval.count == 0)
            TRY(group->outlines ? rows_hold_out(&group->train, group->outlines, seed, &group->eval)
                                : rows_hold_out_prompts(&group->train, seed, &group->eval));
        TRY(add_share(reader, weights, "training", &group->train, &reader->sources->train));
        if (reader->eval.count > 0)
            return OK;
    }
    return add_share(reader, weights, "evaluation", &group->eval, &reader->sources->eval);
}

/* Whether the group of the words that are no named sets will have rows held out. */
static bool needs_outlines(const Reader *reader, Inputs inputs) {
    bool has_test = reader->eval.count > 0;
    for (int i = 0; i < inputs.count; i++)
        has_test |= !inputs.items[i].set && inputs.items[i].files.test.count > 0;
    return reader->options->hold_out && !reader->options->legacy_splits && !has_test;
}

static Status add_group(const Reader *reader, Inputs inputs, int first, Purpose purpose) {
    Outlines outlines = {0};
    Group group = {{.store = &reader->sources->store},
                   {.store = &reader->sources->store},
                   !inputs.items[first].set && needs_outlines(reader, inputs) ? &outlines : NULL};
    Status status = read_group(reader, inputs, first, purpose, &group);
    outlines_free(&outlines);
    rows_free(&group.train);
    rows_free(&group.eval);
    return status;
}

static Status read_groups(const Reader *reader, Inputs inputs, Purpose purpose) {
    DataSources *sources = reader->sources;
    int groups = 0;
    bool unnamed_read = false;
    for (int i = 0; i < inputs.count; i++) {
        bool named = inputs.items[i].set != NULL;
        if (!named && unnamed_read)
            continue;
        unnamed_read |= !named;
        groups++;
        TRY(add_group(reader, inputs, i, purpose));
    }
    if (groups > 1 && purpose == FOR_TRAINING)
        TRY(rows_blend(&sources->train, reader->seed));
    return groups > 1 ? rows_blend(&sources->eval, reader->seed) : OK;
}

/* Each is used whole. With them, the order is drawn once more. */
static Status add_sft_only(const Reader *reader) {
    DataSources *sources = reader->sources;
    DataOptions whole = *reader->options;
    Reader own = *reader;
    whole.data_split = "10,0,0";
    whole.hold_out = false;
    own.options = &whole;
    for (int i = 0; i < reader->sft_only.count; i++)
        TRY(add_group(&own, (Inputs){reader->sft_only.items + i, 1}, 0, FOR_TRAINING));
    TRY(rows_blend(&sources->train, reader->seed));
    return rows_blend(&sources->eval, reader->seed);
}

static Status reader_init(Reader *reader, DataSources *sources, const DataOptions *options,
                          Fields fields) {
    *reader = (Reader){sources, options,
                       .read = {.fields = fields,
                                .skip_bad_rows = options->skip_bad_rows,
                                .encoding = options->data_encoding}};
    sources->train.store = sources->eval.store = &sources->store;
    sources->skip_bad_rows = options->skip_bad_rows;
    TRY(encoding_check(options->data_encoding));
    if (options->data_split)
        TRY(split_parse(options->data_split, &(Split){0}));
    return options->data_columns ? column_map_parse(options->data_columns, &reader->read.columns)
                                 : OK;
}

static void reader_free(Reader *reader) {
    inputs_free(&reader->data);
    inputs_free(&reader->sft_only);
    inputs_free(&reader->eval);
}

static Status read_stage(Reader *reader) {
    const DataOptions *options = reader->options;
    Words sft_only = reader->stage == STAGE_SFT ? options->sft_only_data_path : (Words){0};
    TRY(find_inputs(options, options->data_path, FOR_TRAINING, &reader->data));
    TRY(find_inputs(options, options->eval_data_path, FOR_EVALUATION, &reader->eval));
    TRY(find_inputs(options, sft_only, FOR_TRAINING, &reader->sft_only));
    if (!options->legacy_splits)
        TRY(separate_files(reader));
    TRY(read_groups(reader, reader->data, FOR_TRAINING));
    TRY(read_groups(reader, reader->eval, FOR_EVALUATION));
    if (sft_only.count > 0)
        TRY(add_sft_only(reader));
    return spool_seal(&reader->sources->store.texts);
}

Status data_sources_read(DataSources *sources, const DataOptions *options, int seed, Stage stage,
                         Fields fields) {
    Reader reader;
    TRY(reader_init(&reader, sources, options, fields));
    reader.stage = stage;
    reader.seed = seed;
    Status status = read_stage(&reader);
    reader_free(&reader);
    TRY(status);
    if (sources->train.count > 0 || options->data_path.count == 0)
        return OK;
    const NamedSet *set = set_named_by(options->data_path.items[0]);
    if (set && !set->answers[1] && fields.required & FIELD_REJECTED)
        return FAIL(ERR_INPUT, "%s has no rejected answers; add a data set that has", set->name);
    return FAIL(ERR_INPUT, "--data_split %s leaves step %d no rows; give it a larger share",
                options->data_split ? options->data_split : NAMED_SPLIT, stage + 1);
}

Status data_sources_read_all(DataSources *sources, const DataOptions *options, Fields fields) {
    Reader reader;
    TRY(reader_init(&reader, sources, options, fields));
    Status status = find_inputs(options, options->data_path, FOR_INFERENCE, &reader.data);
    for (int i = 0; i < reader.data.count && status == OK; i++) {
        const Input *input = &reader.data.items[i];
        status = read_files(&reader, input, input->files.train.count == 0, NULL, &sources->train);
    }
    reader_free(&reader);
    TRY(status);
    rows_close_gaps(&sources->train);
    TRY(spool_seal(&sources->store.texts));
    return sources->train.count > 0 ? OK : FAIL(ERR_INPUT, "no row of --data_path can be used");
}

void data_sources_free(DataSources *sources) {
    rows_free(&sources->train);
    rows_free(&sources->eval);
    row_store_free(&sources->store);
}
