/* Step 1: supervised fine-tuning. */
#include <math.h>

#include "actor/actor.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/train/trainer.h"

static Status learn(Trainer *trainer, Sequences texts, double *loss) {
    return actor_train_sft(trainer->engine, texts, 1, loss);
}

static Status evaluate(Trainer *trainer, int steps, int epoch) {
    const Examples *examples = &trainer->data.eval;
    double loss;
    if (epoch < 0)
        log_script("***** Evaluating perplexity, Step %d *****", steps);
    else
        log_script("***** Evaluating perplexity, Epoch %d/%d *****", epoch,
                   trainer->sampler.epochs);
    TRY(actor_text_loss(trainer->engine, examples_first(examples, examples->count), &loss));
    log_script("ppl: %s, loss: %s", decimal(exp(loss)).text, decimal(loss).text);
    return training_run_record(&trainer->run, "eval", steps,
                               (Metric[]){{"loss", loss}, {"perplexity", exp(loss)}, {0}});
}

Status sft_run(const Settings *settings) {
    return trainer_run(settings,
                       &(TrainerSpec){TRAINER_SFT, train_on_examples(settings->loss.train_on),
                                      "saving the final model ...", learn, .evaluate = evaluate});
}
