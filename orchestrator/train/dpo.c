/* Direct preference optimisation, in the place of steps 2 and 3. */
#include "actor/dpo.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/train/trainer.h"
#include "ref/ref.h"

static double simpo_gamma(const LossOptions *options) {
    return options->simpo_gamma == AUTO ? 0.5 : options->simpo_gamma;
}

static Status ask_reference(Trainer *trainer, Sequences pairs, DpoBatch *preferences) {
    const LossOptions *options = trainer->loss;
    *preferences = (DpoBatch){pairs,
                              trainer->ref_sums,
                              options->dpo_loss,
                              options->beta,
                              options->label_smoothing,
                              simpo_gamma(options),
                              trainer->spare_sequences};
    return trainer->ref ? ref_sequence_logprobs(trainer->ref, pairs, trainer->ref_sums) : OK;
}

static Status learn(Trainer *trainer, Sequences pairs, double *loss) {
    DpoBatch preferences;
    DpoLoss result;
    TRY(ask_reference(trainer, pairs, &preferences));
    TRY(dpo_train(trainer->engine, preferences, &result));
    *loss = result.loss;
    return OK;
}

static Status evaluate(Trainer *trainer, int steps, int epoch) {
    const Examples *pairs = &trainer->data.eval;
    DpoBatch preferences;
    DpoLoss result;
    if (epoch < 0)
        log_script("***** Evaluating rewards, Step %d *****", steps);
    else
        log_script("***** Evaluating rewards, Epoch %d/%d *****", epoch, trainer->sampler.epochs);
    TRY(ask_reference(trainer, examples_first(pairs, pairs->count), &preferences));
    TRY(dpo_evaluate(trainer->engine, preferences, &result));
    log_script("chosen: %s, rejected: %s, loss: %s", decimal(result.chosen_reward).text,
               decimal(result.rejected_reward).text, decimal(result.loss).text);
    return training_run_record(&trainer->run, "eval", steps,
                               (Metric[]){{"loss", result.loss},
                                          {"accuracy", result.accuracy},
                                          {"pairs", pairs->count},
                                          {"chosen_reward", result.chosen_reward},
                                          {"rejected_reward", result.rejected_reward},
                                          {0}});
}

static Status check_loss(const Settings *settings) {
    const LossOptions *options = &settings->loss;
    DpoLossType type = options->dpo_loss;
    const char *unused = NULL;
    if (options->label_smoothing > 0 && type != DPO_SIGMOID && type != DPO_SIMPO)
        unused = "--label_smoothing";
    if (options->simpo_gamma != AUTO && type != DPO_SIMPO)
        unused = "--simpo_gamma";
    if (settings->ref.name_or_path && !dpo_needs_reference(type))
        unused = "--ref_model_name_or_path";
    if (settings->ref.bits > BITS_NONE && !dpo_needs_reference(type))
        unused = "--ref_bits";
    if (unused)
        return FAIL(ERR_USAGE, "--loss_type %s has no use for %s; leave it out",
                    dpo_loss_names[type], unused);
    if (type == DPO_IPO && options->beta == 0)
        return FAIL(ERR_USAGE, "--loss_type ipo aims at a margin of 1 / (2 beta); raise --beta");
    if (type != DPO_ORPO && options->beta == 0)
        return FAIL(
            ERR_USAGE,
            "at --beta 0, --loss_type %s has no gradient, so nothing is learned; raise --beta",
            dpo_loss_names[type]);
    return OK;
}

Status dpo_run(const Settings *settings) {
    const LossOptions *options = &settings->loss;
    bool has_reference = dpo_needs_reference(options->dpo_loss);
    bool simpo = options->dpo_loss == DPO_SIMPO;
    ExampleKind examples =
        dpo_divides_by_lengths(options->dpo_loss) ? EXAMPLE_WHOLE_PREFERENCE : EXAMPLE_PREFERENCE;
    TRY(check_loss(settings));
    log_detail("loss: %s, with beta %g%s%s%s", dpo_loss_names[options->dpo_loss], options->beta,
               simpo ? " and gamma " : "", simpo ? decimal(simpo_gamma(options)).text : "",
               has_reference ? "" : "; no reference is loaded");
    return trainer_run(settings, &(TrainerSpec){TRAINER_DPO, examples, "saving the final model ...",
                                                learn, evaluate, .has_reference = has_reference});
}
