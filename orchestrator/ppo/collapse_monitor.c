#include "orchestrator/ppo/collapse_monitor.h"

#include "base/log.h"

/* Published runs that had gone this far were rarely preferred to their starting policy. */
#define RUNAWAY_KL 50.0
/* Of the first step's entropy or variety. */
#define COLLAPSED_SHARE 0.2
#define CURE "raise --kl_coef, set --kl_target, or lower --%slearning_rate"

Status monitor_create(CollapseMonitor *monitor, RolloutLimits limits) {
    *monitor = (CollapseMonitor){0};
    return ALLOC(monitor->pairs, (size_t)limits.episodes * limits.answer_length);
}

void monitor_free(CollapseMonitor *monitor) {
    free(monitor->pairs);
}

static int ascending(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

double monitor_variety(CollapseMonitor *monitor, const Rollout *rollout) {
    uint64_t *pairs = monitor->pairs;
    size_t count = 0, distinct = 0;
    for (int i = 0; i < rollout->count; i++) {
        Tokens answer = episode_answer(&rollout->episodes[i]);
        for (int k = 0; k < answer.count; k++) /* the first token is paired with nothing */
            if (episode_is_own(&rollout->episodes[i], k))
                pairs[count++] = (uint64_t)(k ? answer.ids[k - 1] + 1 : 0) << 32 | answer.ids[k];
    }
    qsort(pairs, count, sizeof *pairs, ascending);
    for (size_t i = 0; i < count; i++)
        distinct += i == 0 || pairs[i] != pairs[i - 1];
    return (double)distinct / count;
}

/* With one answer to a prompt, all the step's are compared. */
static void warn_of_ties(CollapseMonitor *monitor, const Rollout *rollout, int samples) {
    enum { PATIENCE = 4 };
    int group = samples > 1 ? samples : rollout->count;
    bool tied = group > 1 && reward_tied_groups(rollout, group) == 1;
    monitor->tied_steps = tied ? monitor->tied_steps + 1 : 0;
    if (monitor->tied_steps == PATIENCE)
        log_warning(
            "step %d: for %d steps the scores have told no answers apart, so there is "
            "nothing to learn from; unless all are right, compare --print_answers with what "
            "is scored, or raise --max_answer_seq_len or --num_samples_per_prompt",
            monitor->steps, PATIENCE);
}

static void warn_of_masking(CollapseMonitor *monitor, const Rollout *rollout) {
    if (monitor->warned_of_masking || actor_counted_tokens(rollout, monitor->masks_truncated) > 0)
        return;
    log_warning("step %d: every answer was cut off, so --mask_truncated_completions leaves nothing "
                "to learn from; raise --max_answer_seq_len",
                monitor->steps);
    monitor->warned_of_masking = true;
}

double monitor_step(CollapseMonitor *monitor, const Rollout *rollout, int samples,
                    const PpoStats *stats) {
    double variety = monitor_variety(monitor, rollout);
    if (monitor->steps++ == 0) {
        monitor->first_entropy = stats->entropy;
        monitor->first_variety = variety;
    }
    if (stats->kl > RUNAWAY_KL && !monitor->warned_of_kl) {
        log_warning("step %d: KL is running away, at %.1f nats an answer; " CURE, monitor->steps,
                    stats->kl, monitor->actor_prefix);
        monitor->warned_of_kl = true;
    }
    if ((stats->entropy < COLLAPSED_SHARE * monitor->first_entropy ||
         variety < COLLAPSED_SHARE * monitor->first_variety) &&
        !monitor->warned_of_sameness && !monitor->expects_sameness) {
        log_warning("step %d: the answers are collapsing: entropy has gone from %.2f to %.2f, and "
                    "variety from %.2f to %.2f; " CURE,
                    monitor->steps, monitor->first_entropy, stats->entropy, monitor->first_variety,
                    variety, monitor->actor_prefix);
        monitor->warned_of_sameness = true;
    }
    if (monitor->warned_at == 0 && (monitor->warned_of_kl || monitor->warned_of_sameness))
        monitor->warned_at = monitor->steps;
    warn_of_ties(monitor, rollout, samples);
    warn_of_masking(monitor, rollout);
    return variety;
}
