#include "orchestrator/metrics/sample_log.h"

#include "orchestrator/infer/episodes.h"
#include "ref/ref.h"

enum { PROMPTS = 8, GROUPED_ANSWERS = 32 };

#define HELD_OUT_END "\"held_out\": true}"

static bool stays(Str line, SampleOrigin origin) {
    if (!str_starts_with(line, str_from(SAMPLES_START)))
        return false;
    long step = strtol(line.bytes + strlen(SAMPLES_START), NULL, 10);
    return step < origin.step ||
           (step == origin.step && !origin.held_out && str_ends_with(line, str_from(HELD_OUT_END)));
}

static Status read_earlier(const char *folder, SampleOrigin origin, Text *log) {
    Path path;
    TRY(path_join(&path, folder, SAMPLES_FILE));
    if (!path_is_file(path.text))
        return OK;
    TRY(file_read(path.text, log));
    Str rest = text_str(log);
    for (const char *end; (end = str_find(rest, "\n")); rest = str_onward(rest, end + 1))
        if (!stays(str_before(rest, end), origin))
            break;
    log->length -= rest.length;
    return OK;
}

static Status add_line(Text *log, const ModelFolder *actor, Rollout one, int index,
                       SampleOrigin origin) {
    text_printf(log, SAMPLES_START "%d, \"index\": %d", origin.step, index);
    if (origin.group > 1)
        text_printf(log, ", \"group\": %d", index / origin.group);
    text_add(log, ", \"prompt\": ");
    json_write_prompt(log, one.episodes->prompt);
    text_add(log, ", \"answer\": ");
    TRY(episode_write_answer(log, actor, one.episodes));
    text_add(log, ", \"reward\": ");
    json_write_number(log, one.episodes->score);
    json_write_outcome(log, origin.parts, one.episodes);
    if (origin.has_advantage) {
        text_add(log, ", \"advantage\": ");
        json_write_number(log, one.episodes->advantages[0]);
    }
    text_printf(log, ", \"cut_off\": %s", episode_is_cut(one.episodes) ? "true" : "false");
    if (origin.has_reference) {
        text_add(log, ", \"kl\": ");
        json_write_number(log, ref_mean_kl(&one));
    }
    text_printf(log, ", \"held_out\": %s}\n", origin.held_out ? "true" : "false");
    return text_status(log);
}

Status sample_log_write(const TrainingRun *run, const ModelFolder *actor, const Rollout *rollout,
                        SampleOrigin origin) {
    const char *folder = run->output.folder.text;
    int prompts = MIN(PROMPTS, CEIL_DIV(GROUPED_ANSWERS, origin.group));
    Text log = {0};
    Status status;
    if (!run->output.target || run->base.world->rank > 0)
        return OK;
    TRY_GOTO(read_earlier(folder, origin, &log));
    for (int i = 0; i < MIN(prompts * origin.group, rollout->count); i++)
        TRY_GOTO(add_line(&log, actor, rollout_slice(rollout, i, 1), i, origin));
    status = file_write(folder, SAMPLES_FILE, text_str(&log));
done:
    text_free(&log);
    return status;
}
