#include "cli/report/run_log.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "orchestrator/metrics/manifest.h"
#include "orchestrator/metrics/sample_log.h"

/* Beyond it, a number counts as not finite, so that no sum or range of them overflows. */
#define LARGEST 1e100

static const char *const event_names[EVENT_COUNT] = {"train", "eval", "summary"};

/* The metrics that the page shows. */
/* clang-format off */
static const char *const metric_keys[] = {
    "loss", "perplexity", "accuracy", "pairs", "chosen_score", "rejected_score", "chosen_reward",
    "rejected_reward", "grad_norm", "lr", "reward", "reward_stderr", "model_reward",
    "checker_reward", "kl", "entropy", "variety", "answer_length", "clip_fraction", "actor_loss",
    "critic_loss", "unsupervised_loss", "actor_grad_norm", "actor_lr", "seconds",
    "generate_seconds", "score_seconds", "update_seconds", "peak_host_bytes", "best_step",
    "reward_std", "truncated_fraction", "tied_groups", "rows", "turns", "on_policy", "token_kl"};
/* clang-format on */
static_assert(COUNT_OF(metric_keys) == METRIC_COUNT, "a curve for each key");

/* -1 if the page does not show it. */
static int metric_index(const char *key) {
    int index = METRIC_COUNT - 1;
    while (index >= 0 && strcmp(metric_keys[index], key) != 0)
        index--;
    return index;
}

static bool is_part(const char *key) {
    return str_starts_with(str_from(key), str_from(PART_METRIC));
}

/* The count of parts, if the run lacks it. */
static int part_index(const RunLog *run, const char *key) {
    int index = 0;
    while (index < run->part_count && strcmp(run->parts[index].key, key) != 0)
        index++;
    return index;
}

const Curve *run_log_curve(const RunLog *run, EventKind event, const char *key) {
    static const Curve empty;
    if (is_part(key)) {
        int part = part_index(run, key);
        return part < run->part_count ? &run->parts[part].curves[event] : &empty;
    }
    int index = metric_index(key);
    assert(index >= 0);
    return &run->curves[event][index];
}

bool run_log_has(const RunLog *run, const char *key) {
    return run_log_curve(run, TRAIN_EVENT, key)->count +
               run_log_curve(run, EVAL_EVENT, key)->count >
           0;
}

static double number_of(const cJSON *value) {
    return cJSON_IsNumber(value) && fabs(value->valuedouble) < LARGEST ? value->valuedouble : NAN;
}

double number_in(const cJSON *object, const char *key) {
    return number_of(json_member(object, key));
}

static Status read_step(const cJSON *line, double *step) {
    *step = number_in(line, "step");
    return *step >= 0 ? OK : FAIL(ERR_INPUT, "not an object whose \"step\" is a number from 0 up");
}

static Status add_point(Curve *curve, double step, const cJSON *value) {
    if (!cJSON_IsNumber(value) && !cJSON_IsNull(value))
        return FAIL(ERR_INPUT, "\"%s\" must be a number or null", value->string);
    TRY(GROW(curve->points, curve->capacity, curve->count + 1));
    curve->points[curve->count++] = (Point){step, number_of(value)};
    return OK;
}

static Status add_part(RunLog *run, EventKind event, double step, const cJSON *value) {
    int index = part_index(run, value->string);
    if (index == MAX_PART_LOGS)
        return FAIL(ERR_INPUT, "the reward has more than %d parts", MAX_PART_LOGS);
    if (index == run->part_count) {
        TRY(memory_copy_string(&run->parts[index].key, value->string));
        run->part_count++;
    }
    return add_point(&run->parts[index].curves[event], step, value);
}

/* Each of these may keep the line, and then sets it to NULL. */
typedef Status LineHandler(RunLog *run, cJSON **line);

/* Events and keys that it does not know are left out. */
static Status add_metrics(RunLog *run, cJSON **line) {
    const char *name = NULL;
    double step;
    TRY(read_step(*line, &step));
    TRY(json_get_string(*line, "event", &name));
    if (!name)
        return FAIL(ERR_INPUT, "\"event\" is missing");
    EventKind event = 0;
    while (event < EVENT_COUNT && strcmp(name, event_names[event]) != 0)
        event++;
    if (event == EVENT_COUNT)
        return OK;
    run->lines++;
    run->steps = MAX(run->steps, step);
    run->finished = event == SUMMARY_EVENT;
    for (const cJSON *member = (*line)->child; member; member = member->next) {
        int index = metric_index(member->string);
        if (index >= 0)
            TRY(add_point(&run->curves[event][index], step, member));
        else if (is_part(member->string))
            TRY(add_part(run, event, step, member));
    }
    return OK;
}

static void samples_free(Samples *samples) {
    while (samples->count > 0)
        cJSON_Delete(samples->lines[--samples->count]);
}

static Status add_answer(RunLog *run, cJSON **line, bool grouped) {
    double step;
    TRY(read_step(*line, &step));
    if (!cJSON_IsString(json_member(*line, "prompt")) ||
        !cJSON_IsString(json_member(*line, "answer")))
        return FAIL(ERR_INPUT, "\"prompt\" and \"answer\" must be strings");
    Samples *samples = grouped ? &run->first_groups : &run->first;
    if (samples->count > 0 && step != samples->step)
        samples = grouped ? &run->last_groups : &run->last;
    if (step != samples->step) {
        if (!grouped && samples->count > 0 && samples->step == run_log_summary(run, "best_step")) {
            Samples earlier = run->best;
            run->best = *samples;
            *samples = earlier;
        }
        samples_free(samples);
    }
    samples->step = step;
    if (samples->count < MAX_SAMPLES) {
        samples->lines[samples->count++] = *line;
        *line = NULL;
    }
    return OK;
}

static Status add_sample(RunLog *run, cJSON **line) {
    return add_answer(run, line, false);
}

static Status add_grouped(RunLog *run, cJSON **line) {
    return add_answer(run, line, true);
}

/* A line that no newline ends may be cut short. */
static Status read_line(RunLog *run, Str text, bool ended, const char *path, size_t number,
                        LineHandler *handle) {
    cJSON *line;
    Status status = json_parse(text, path, number, &line);
    if (status == ERR_INPUT && !ended)
        return OK;
    if (status == OK) {
        status = handle(run, &line);
        status = AT(status, "%s:%zu", path, number);
    }
    cJSON_Delete(line);
    return status;
}

static Status add_hint(Status status, const char *hint) {
    return status == ERR_INPUT ? FAIL(status, "%s; %s", status_message(), hint) : status;
}

static Status read_lines(RunLog *run, const char *folder, const char *name, LineHandler *handle) {
    Path path;
    Text contents = {0};
    Status status;
    TRY(path_join(&path, folder, name));
    TRY_GOTO(file_read(path.text, &contents));
    for (size_t at = 0, number = 1; at < contents.length; number++) {
        const char *start = contents.bytes + at, *end = memchr(start, '\n', contents.length - at);
        Str text = {start, end ? (size_t)(end - start) : contents.length - at};
        at += text.length + 1;
        if (strspn(start, " \t\r") < text.length)
            TRY_GOTO(add_hint(read_line(run, text, end != NULL, path.text, number, handle),
                              "mend or remove that line"));
    }
done:
    text_free(&contents);
    return status;
}

/* Until their first evaluation, sft, reward, dpo and kto write the same keys. */
static RunKind kind_of(const RunLog *run) {
    static const TrainerKind trainers[] = {TRAINER_PPO, TRAINER_DISTILL, TRAINER_KTO,
                                           TRAINER_DPO, TRAINER_REWARD,  TRAINER_SFT};
    static const char *const telling_keys[] = {"reward",        "on_policy",    "rows",
                                               "chosen_reward", "chosen_score", "perplexity"};
    const char *trainer = cJSON_GetStringValue(json_member(run->manifest, "trainer"));
    for (RunKind kind = 0; kind < KIND_UNKNOWN; kind++)
        if (run_log_has(run, telling_keys[kind]))
            return kind;
    for (RunKind kind = 0; kind < KIND_UNKNOWN && trainer; kind++)
        if (strcmp(trainer, trainer_names[trainers[kind]]) == 0)
            return kind;
    return KIND_UNKNOWN;
}

Status run_log_read(RunLog *run, const char *folder) {
    TRY(read_lines(run, folder, METRICS_FILE, add_metrics));
    if (folder_has(folder, MANIFEST_FILE))
        TRY(add_hint(json_load(folder, MANIFEST_FILE, &run->manifest),
                     "remove the file, and the page does without it"));
    run->kind = kind_of(run);
    if ((run->kind == KIND_PPO || run->kind == KIND_DISTILL) && folder_has(folder, SAMPLES_FILE))
        TRY(read_lines(run, folder, SAMPLES_FILE, add_sample));
    if (run->kind == KIND_PPO && folder_has(folder, GROUPS_FILE))
        TRY(read_lines(run, folder, GROUPS_FILE, add_grouped));
    return OK;
}

void run_log_free(RunLog *run) {
    for (EventKind event = 0; event < EVENT_COUNT; event++)
        for (int i = 0; i < METRIC_COUNT; i++)
            free(run->curves[event][i].points);
    samples_free(&run->first);
    samples_free(&run->best);
    samples_free(&run->last);
    samples_free(&run->first_groups);
    samples_free(&run->last_groups);
    for (PartLog *part = run->parts; part < run->parts + run->part_count; part++) {
        free(part->key);
        for (EventKind event = 0; event < EVENT_COUNT; event++)
            free(part->curves[event].points);
    }
    cJSON_Delete(run->manifest);
    free(run->folder);
    *run = (RunLog){0};
}
