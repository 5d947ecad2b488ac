/* Step 2: the reward model. */
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/train/trainer.h"
#include "reward/pairwise_loss.h"

static Status learn(Trainer *trainer, Sequences pairs, double *loss) {
    PairwiseLoss result;
    TRY(pairwise_loss_train(trainer->engine, pairs, &result));
    *loss = result.loss;
    return OK;
}

static Status measure(Trainer *trainer, int step, PairwiseLoss *result) {
    int batch_size = trainer->run.options.evaluation->eval_batch_size;
    int pairs = training_run_eval_rows(&trainer->run, batch_size, trainer->data.eval.count);
    TRY(pairwise_loss_evaluate(trainer->engine, examples_first(&trainer->data.eval, pairs),
                               result));
    return training_run_record(&trainer->run, "eval", step,
                               (Metric[]){{"loss", result->loss},
                                          {"accuracy", result->accuracy},
                                          {"pairs", pairs},
                                          {"chosen_score", result->chosen_score},
                                          {"rejected_score", result->rejected_score},
                                          {0}});
}

static Status evaluate(Trainer *trainer, int steps, int epoch) {
    PairwiseLoss result;
    if (epoch >= 0) {
        log_script("***** Evaluating reward, Epoch %d/%d *****", epoch, trainer->sampler.epochs);
        TRY(measure(trainer, steps, &result));
        log_script("chosen_last_scores (higher is better) : %s, rejected_last_scores (lower is "
                   "better) : %s, acc (higher is better) : %s",
                   decimal(result.chosen_score).text, decimal(result.rejected_score).text,
                   decimal(result.accuracy).text);
    } else {
        log_script("Iter %d: Evaluating reward", steps);
        TRY(measure(trainer, steps, &result));
        log_script("Iter %d: c_scores: %s, r_scores: %s, diff: %s, acc: %s", steps,
                   decimal(result.chosen_score).text, decimal(result.rejected_score).text,
                   decimal(result.chosen_score - result.rejected_score).text,
                   decimal(result.accuracy).text);
    }
    return OK;
}

Status reward_run(const Settings *settings) {
    ExampleKind kind =
        settings->loss.pair_loss == PAIR_LOSS_END ? EXAMPLE_PAIR_ENDS : EXAMPLE_PAIR_TOKENS;
    return trainer_run(settings, &(TrainerSpec){TRAINER_REWARD, kind, "saving model ...", learn,
                                                .evaluate = evaluate});
}
