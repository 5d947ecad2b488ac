#include "orchestrator/metrics/sample_log.h"

#include "orchestrator/infer/episodes.h"
#include "ref/ref.h"

enum { SAMPLES = 8, GROUPED_ANSWERS = 32 };

static Status read_earlier(const char *folder, const char *file, int step, Text *log) {
    Path path;
    TRY(path_join(&path, folder, file));
    if (step == 0 || !path_is_file(path.text))
        return OK;
    TRY(file_read(path.text, log));
    Str rest = text_str(log);
    for (const char *end; (end = str_find(rest, "\n")); rest = str_onward(rest, end + 1))
        if (!str_starts_with(rest, str_from(SAMPLES_START)) ||
            strtol(rest.bytes + strlen(SAMPLES_START), NULL, 10) >= step)
            break;
    log->length -= rest.length;
    return OK;
}

/* All of a line that follows its numbering. */
static Status add_episode(Text *log, const ModelFolder *actor, Rollout one, SampleOrigin origin) {
    text_add(log, ", \"prompt\": ");
    json_write_prompt(log, one.episodes->prompt);
    text_add(log, ", \"answer\": ");
    TRY(episode_write_answer(log, actor, one.episodes));
    text_add(log, ", \"reward\": ");
    json_write_number(log, one.episodes->score);
    if (origin.parts)
        json_write_outcome(log, origin.parts, one.episodes);
    if (origin.has_advantage) {
        text_add(log, ", \"advantage\": ");
        json_write_number(log, one.episodes->advantages[0]);
    }
    if (origin.has_reference) {
        text_add(log, ", \"kl\": ");
        json_write_number(log, ref_mean_kl(&one));
    }
    text_printf(log, ", \"cut_off\": %s, \"held_out\": %s}\n",
                episode_is_cut(one.episodes) ? "true" : "false",
                origin.held_out ? "true" : "false");
    return text_status(log);
}

static Status write_log(const TrainingRun *run, const ModelFolder *actor, const Rollout *rollout,
                        SampleOrigin origin, bool grouped) {
    const char *folder = run->output.folder.text, *file = grouped ? GROUPS_FILE : SAMPLES_FILE;
    int count = origin.stride * (grouped ? CEIL_DIV(GROUPED_ANSWERS, origin.stride) : SAMPLES);
    Text log = {0};
    Status status;
    if (!run->output.target || run->base.world->rank > 0)
        return OK;
    TRY_GOTO(read_earlier(folder, file, origin.step, &log));
    for (int i = 0; i < MIN(count, rollout->count); i += grouped ? 1 : origin.stride) {
        text_printf(&log, SAMPLES_START "%d, \"%s\": %d", origin.step, grouped ? "group" : "index",
                    i / origin.stride);
        TRY_GOTO(add_episode(&log, actor, rollout_slice(rollout, i, 1), origin));
    }
    status = file_write(folder, file, text_str(&log));
done:
    text_free(&log);
    return status;
}

Status sample_log_write(const TrainingRun *run, const ModelFolder *actor, const Rollout *rollout,
                        SampleOrigin origin) {
    return write_log(run, actor, rollout, origin, false);
}

Status sample_log_write_groups(const TrainingRun *run, const ModelFolder *actor,
                               const Rollout *rollout, SampleOrigin origin) {
    return write_log(run, actor, rollout, origin, true);
}
