/* What PPO adds to a checkpoint: its numbers, and its entries of the fingerprint. */
#include "orchestrator/ppo/trainer.h"

static void fill_fingerprint(PpoTrainer *trainer) {
    const Ppo *ppo = &trainer->ppo;
    Fingerprint *fingerprint = &trainer->run.fingerprint;
    trainer->run.data_files = &trainer->data.rows.store.files;
    fingerprint_add_run(fingerprint, &trainer->run.base, &trainer->data, &trainer->sampler);
    fingerprint_add_number(fingerprint, "--max_answer_seq_len",
                           trainer->rollout.limits.answer_length);
    fingerprint_add_number(fingerprint, "update_rows", ppo->update_rows);
    fingerprint_add_number(fingerprint, "--num_samples_per_prompt", ppo->options.samples);
    fingerprint_add_chat(fingerprint, "chat template", &trainer->actor.encoder.chat);
    fingerprint_add_chat(fingerprint, "reward chat template", &trainer->reward.encoder.chat);
    fingerprint_add(fingerprint, true, "a reward model", trainer->reward.name ? "on" : "off");
    if (ppo_has_checker(&ppo->options))
        fingerprint_add_columns(fingerprint, &trainer->data.rows.train);
    if (distill_reads_answers(&ppo->options.distill))
        fingerprint_add_tokens(fingerprint, "the rows' answers", &trainer->answers.ids);
    fingerprint_add_tokens(fingerprint, "--unsupervised_dataset_name", &trainer->texts.blocks.ids);
}

void ppo_describe_for_checkpoints(PpoTrainer *trainer) {
    Ppo *ppo = &trainer->ppo;
    const CheckpointEntry entries[] = {
        {"steps", .count = &ppo->steps},
        {"clean_steps", .count = &trainer->clean_steps},
        {"score_offset", .number = &ppo->score_offset},
        {"value_offset", .number = &ppo->critic.offset},
        {"lowest_score", .number = &ppo->scores.lowest},
        {"low_score", .number = &ppo->scores.low},
        {"high_score", .number = &ppo->scores.high},
        {"highest_score", .number = &ppo->scores.highest},
        {"ranged_scores", .count = &ppo->scores.count},
        {"first_scores_mean", .number = &ppo->first_scores.mean},
        {"first_scores_squares", .number = &ppo->first_scores.squares},
        {"first_scores", .count = &ppo->first_scores.count},
        {"policy_norms", .number = &ppo->policy_norms},
        {"text_norms", .number = &ppo->text_norms},
        {"smoothed_reward", .number = &trainer->smoothed_reward},
        {"best_reward", .number = &trainer->best.reward},
        {"best_step", .count = &trainer->best.step},
        {"watched_steps", .count = &trainer->monitor.steps},
        {"warned_at", .count = &trainer->monitor.warned_at},
        {"first_entropy", .number = &trainer->monitor.first_entropy},
        {"first_variety", .number = &trainer->monitor.first_variety},
        /* A weight that nothing steers is the flag's, which a resumed run may change. */
        {ppo->kl.target > 0 ? "kl_coef" : NULL, .number = &ppo->kl.coefficient},
    };
    _Static_assert(sizeof entries < sizeof trainer->run.entries, "the list ends with a zeroed one");
    memcpy(trainer->run.entries, entries, sizeof entries);
    trainer->run.warned_at = &trainer->monitor.warned_at;
    fill_fingerprint(trainer);
}
