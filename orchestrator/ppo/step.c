#include "orchestrator/ppo/step.h"

#include "base/log.h"
#include "base/random.h"
#include "orchestrator/infer/turns.h"
#include "orchestrator/ppo/advantages.h"
#include "orchestrator/ppo/update.h"

Status ppo_answer(Ppo *ppo, Rollout *rollout, PpoStats *stats) {
    double began = clock_seconds(), checking = 0;
    TRY(turns_play(ppo->actor, rollout, ppo->stops, ppo->checker, &checking));
    double generated = clock_seconds() - checking;
    if (ppo->reward.score)
        TRY(reward_score(ppo->reward, rollout));

    *stats = (PpoStats){.generate_seconds = generated - began,
                        .score_seconds = clock_seconds() - generated};
    ppo_measure_rollout(rollout, stats);
    return OK;
}

Status ppo_ask_reference(Ppo *ppo, Rollout *rollout, PpoStats *stats) {
    double began = clock_seconds();
    if (!ppo->ref)
        return OK;
    /* An actor on its reference's quantized base starts equal to it, but decoding rounds
     * otherwise than the reference's pass. */
    if (ppo->steps == 0 && engine_options(ppo->actor)->bits)
        TRY(actor_token_logprobs(ppo->actor, rollout));
    TRY(ref_token_logprobs(ppo->ref, rollout));
    stats->kl = ref_mean_kl(rollout);
    stats->score_seconds += clock_seconds() - began;
    return OK;
}

Status ppo_rollout(Ppo *ppo, Rollout *rollout, PpoStats *stats) {
    TRY(ppo_answer(ppo, rollout, stats));
    return ppo_ask_reference(ppo, rollout, stats);
}

Status ppo_update(Ppo *ppo, Rollout *rollout, Sequences texts, PpoStats *stats) {
    double began = clock_seconds();
    ppo_shape_rewards(ppo, rollout);
    if (!ppo_update_estimates_advantages(ppo, rollout))
        TRY(ppo_estimate_advantages(ppo, rollout));
    double estimated = clock_seconds();

    uint64_t key = random_derive(random_derive(ppo->seed, RANDOM_MINIBATCHES), ppo->steps);
    for (int epoch = 0; epoch < ppo->options.epochs; epoch++) {
        if (epoch > 0)
            rollout_shuffle(rollout, ppo->options.samples, random_derive(key, epoch));
        for (int i = 0; i < ppo_minibatches(ppo, rollout); i++)
            TRY(ppo_update_minibatch(ppo, rollout, texts, epoch, i, stats));
    }
    if (ppo->critic.engine)
        TRY(engine_settle(ppo->critic.engine));
    TRY(engine_settle(ppo->actor));

    kl_adapt(&ppo->kl, stats->kl, rollout->count);
    ppo->steps++;
    stats->score_seconds += estimated - began;
    stats->update_seconds = clock_seconds() - estimated;
    return OK;
}
