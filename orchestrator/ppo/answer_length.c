/* Some prompts get short answers. If too many of those are cut off, a few of them are drawn again
 * to the full length, and stand for the rest. So a model that never stops costs little. */
#include "orchestrator/ppo/answer_length.h"

#include "base/log.h"
#include "orchestrator/setup/lengths.h"

enum { SHORT_SAMPLES = 32, LONG_SAMPLES = 8 };

#define MOST_ANSWERS 0.9

typedef struct {
    PolicyEvaluation evaluation;
    int cut;        /* of the short samples */
    Rollout longer; /* the long samples */
} Probe;

static Status draw(Probe *probe, const ModelFolder *policy, Role role, const Examples *prompts,
                   int longest) {
    PolicyEvaluation *evaluation = &probe->evaluation;
    Rollout *all = &evaluation->policies->rollout;
    int rooms[SHORT_SAMPLES];
    TRY(policy_evaluation_add(evaluation, (Policy){.label = "actor", policy, policy}, prompts,
                              (RolloutLimits){SHORT_SAMPLES, prompts->longest, longest}));
    all->count = 0; /* the samples are spread over all prompts instead */
    for (int i = 0; i < SHORT_SAMPLES; i++) {
        episodes_add(all, prompts, (size_t)prompts->count * i / SHORT_SAMPLES,
                     episode_key(evaluation->options.run->seed, i));
        rooms[i] = all->episodes[i].answer_limit;
        all->episodes[i].answer_limit = MIN(rooms[i], USUAL_LENGTH);
    }
    TRY(policy_evaluation_generate(evaluation, role));
    /* Those that a higher limit could help go to the front. */
    for (int i = 0; i < SHORT_SAMPLES; i++) {
        Episode episode = all->episodes[i];
        if (episode.stopped || rooms[i] <= USUAL_LENGTH)
            continue;
        episode.answer_limit = rooms[i];
        all->episodes[i] = all->episodes[probe->cut];
        all->episodes[probe->cut++] = episode;
    }
    if (SHORT_SAMPLES - probe->cut >= MOST_ANSWERS * SHORT_SAMPLES)
        return OK;
    probe->longer = rollout_slice(all, 0, MIN(probe->cut, LONG_SAMPLES));
    return engine_generate(evaluation->engine, &probe->longer,
                           model_folder_stop_tokens(policy, false), NULL);
}

static double share_ended(const Probe *probe, int length) {
    const Rollout *longer = &probe->longer;
    double ended = SHORT_SAMPLES - probe->cut;
    for (const Episode *e = longer->episodes; e < longer->episodes + longer->count; e++)
        ended += e->stopped && e->answer_length <= length ? (double)probe->cut / longer->count : 0;
    return ended / SHORT_SAMPLES;
}

static int choose(const Probe *probe, int longest) {
    double most = share_ended(probe, longest);
    if (most < 0.5) {
        log_warning("only %.0f%% of the actor's answers end even at %d tokens, so they are cut at "
                    "%d; teach it to stop with `quartet sft`, or pass --max_answer_seq_len",
                    100 * most, longest, USUAL_LENGTH);
        return USUAL_LENGTH;
    }
    int length = USUAL_LENGTH;
    while (length < longest && share_ended(probe, length) < MOST_ANSWERS)
        length = MIN(2 * length, longest);
    log_detail("about %.0f%% of the actor's answers end within %d tokens",
               100 * share_ended(probe, length), length);
    return length;
}

Status probe_answer_length(PolicyEvaluationOptions options, const ModelFolder *policy, Role role,
                           const Examples *prompts, int longest, int *length) {
    Probe probe = {0};
    Status status;
    log_note("measuring the actor's answers, since there is no --max_answer_seq_len");
    TRY_GOTO(policy_evaluation_open(&probe.evaluation, options, 1));
    TRY_GOTO(draw(&probe, policy, role, prompts, longest));
    *length = choose(&probe, longest);
done:
    if (run_should_close(status))
        policy_evaluation_close(&probe.evaluation);
    return status;
}
