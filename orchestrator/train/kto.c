/* KTO, for answers that are marked good or bad and come in no pairs. */
#include "actor/kto.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/train/trainer.h"
#include "ref/ref.h"

/* Of the weight of all desirable rows to that of the others, or the reverse. */
#define WORST_BALANCE 2.0

/* Each array is for the rows of a step, or of the evaluation. */
typedef struct {
    Sequence *answers;
    bool *undesirable;
    KtoMismatches mismatches;
    /* An answer that the limit has cut may fit behind another row's prompt, so for the KL it is
     * read again, with twice the room. Empty if no row is cut. */
    Examples whole_train, whole_eval;
} Kto;

/* An example has one sequence, whose key is therefore its index. */
static bool is_undesirable(const Examples *examples, uint64_t index) {
    return examples->rows->items[examples->items[index].row].undesirable;
}

static void check_balance(const Examples *examples, const LossOptions *options) {
    int bad = 0;
    for (int i = 0; i < examples->count; i++)
        bad += is_undesirable(examples, i);
    int good = examples->count - bad;
    double for_good = good * options->desirable_weight, for_bad = bad * options->undesirable_weight;
    log_note("KTO: %d desirable rows at weight %g, and %d undesirable at %g; beta %g", good,
             options->desirable_weight, bad, options->undesirable_weight, options->beta);
    if (good == 0 || bad == 0)
        log_warning("all rows have the same label, and KTO learns best from both kinds");
    else if (for_good > WORST_BALANCE * for_bad)
        log_warning("the desirable rows outweigh the others; pass --undesirable_weight %.3g",
                    for_good / bad);
    else if (for_bad > WORST_BALANCE * for_good)
        log_warning("the undesirable rows outweigh the others; pass --desirable_weight %.3g",
                    for_bad / good);
}

static int longest_mismatch(const Examples *examples) {
    int prompt = 0, answer = 0;
    for (int i = 0; i < examples->sequence_count; i++) {
        Sequence sequence = examples->sequences[i];
        prompt = MAX(prompt, sequence.first_output);
        answer = MAX(answer, sequence.length - sequence.first_output);
    }
    return prompt + answer;
}

static Status read_whole(Trainer *trainer, const Examples *examples, Examples *whole) {
    if (examples->cut == 0)
        return OK;
    return examples_make(whole, examples->rows, EXAMPLE_JUDGED, &trainer->model.encoder,
                         2 * trainer->limit);
}

static Status prepare(Trainer *trainer, CallSizes *calls) {
    Kto *kto = trainer->spec->context;
    const Dataset *data = &trainer->data;
    size_t step_rows = trainer->sampler.per_step, rows = MAX(step_rows, (size_t)data->eval.count);
    if (step_rows < 2)
        return FAIL(ERR_USAGE, "KTO estimates the KL from a prompt and another row's answer, so an "
                               "update needs two rows; raise --per_device_train_batch_size");
    if (data->train.items)
        check_balance(&data->train, trainer->loss);
    TRY(read_whole(trainer, &data->train, &kto->whole_train));
    TRY(read_whole(trainer, &data->eval, &kto->whole_eval));
    size_t ids = MAX(step_rows * (MAX(data->train.longest, kto->whole_train.longest) + 1),
                     MAX(data->eval.ids.count, kto->whole_eval.ids.count));
    int longest = MAX(longest_mismatch(&data->train), longest_mismatch(&data->eval));
    calls->longest_group = MAX(calls->longest_group, MIN(longest, trainer->limit - 1));
    calls->shortest_group = 0;
    TRY(ALLOC(kto->answers, rows));
    TRY(ALLOC(kto->undesirable, rows));
    TRY(ALLOC(kto->mismatches.sequences, rows));
    TRY(ALLOC(kto->mismatches.ids, ids));
    return ALLOC(kto->mismatches.skipped, ids);
}

static Status mean_logprob(Engine *engine, Sequences texts, double *sums, double *mean) {
    TRY(ref_sequence_logprobs(engine, texts, sums));
    *mean = 0;
    for (int i = 0; i < texts.count; i++)
        *mean += sums[i] / texts.count;
    return OK;
}

static Sequences whole_answers(const Trainer *trainer, const Examples *examples,
                               Sequences answers) {
    const Kto *kto = trainer->spec->context;
    const Examples *whole = examples == &trainer->data.train ? &kto->whole_train : &kto->whole_eval;
    if (examples->cut == 0)
        return answers;
    for (int i = 0; i < answers.count; i++) {
        int row = examples->items[answers.items[i].key].row;
        kto->mismatches.sequences[i] = whole->sequences[examples_find(whole, row)->first];
    }
    return (Sequences){kto->mismatches.sequences, answers.count};
}

/* A lone row, as at the end of an epoch, has no other's answer to take. */
static Status estimate_kl(Trainer *trainer, Sequences answers, double *kl) {
    const Kto *kto = trainer->spec->context;
    double policy = 0, reference = 0;
    if (answers.count > 1) {
        Sequences texts = kto_mismatch(answers, trainer->limit, kto->mismatches);
        TRY(mean_logprob(trainer->engine, texts, trainer->ref_sums, &policy));
        TRY(mean_logprob(trainer->ref, texts, trainer->ref_sums, &reference));
    }
    *kl = MAX(0, policy - reference);
    return OK;
}

static Status describe_batch(Trainer *trainer, const Examples *examples, Sequences answers,
                             KtoBatch *batch) {
    const Kto *kto = trainer->spec->context;
    const LossOptions *options = trainer->loss;
    for (int i = 0; i < answers.count; i++)
        kto->undesirable[i] = is_undesirable(examples, answers.items[i].key);
    *batch = (KtoBatch){answers,
                        trainer->ref_sums,
                        kto->undesirable,
                        .beta = options->beta,
                        options->desirable_weight,
                        options->undesirable_weight};
    TRY(estimate_kl(trainer, whole_answers(trainer, examples, answers), &batch->kl));
    return ref_sequence_logprobs(trainer->ref, answers, trainer->ref_sums);
}

static int by_key(const void *a, const void *b) {
    uint64_t x = ((const Sequence *)a)->key, y = ((const Sequence *)b)->key;
    return (x > y) - (x < y);
}

/* A step's rows take the data's order, in which TRL finds a row's neighbour. */
static Status learn(Trainer *trainer, Sequences rows, double *loss) {
    const Kto *kto = trainer->spec->context;
    KtoBatch batch;
    KtoLoss result;
    memcpy(kto->answers, rows.items, rows.count * sizeof *rows.items);
    qsort(kto->answers, rows.count, sizeof *rows.items, by_key);
    TRY(describe_batch(trainer, &trainer->data.train, (Sequences){kto->answers, rows.count},
                       &batch));
    TRY(kto_train(trainer->engine, batch, &result));
    *loss = result.loss;
    return OK;
}

static Status evaluate(Trainer *trainer, int steps, int epoch) {
    const Examples *rows = &trainer->data.eval;
    KtoBatch batch;
    KtoLoss result;
    (void)epoch;
    TRY(describe_batch(trainer, rows, examples_first(rows, rows->count), &batch));
    TRY(kto_evaluate(trainer->engine, batch, &result));
    log_script("Evaluation after %d steps: loss %.4f, KL %.4f; reward %.4f for %d desirable rows, "
               "and %.4f for %d others",
               steps, result.loss, batch.kl, result.rewards[0], result.counts[0], result.rewards[1],
               result.counts[1]);
    return training_run_record(
        &trainer->run, "eval", steps,
        (Metric[]){{"loss", result.loss},
                   {"kl", batch.kl},
                   {"rows", rows->count},
                   metric_if(result.counts[0] > 0, "chosen_reward", result.rewards[0]),
                   metric_if(result.counts[1] > 0, "rejected_reward", result.rewards[1]),
                   {0}});
}

Status kto_run(const Settings *settings) {
    if (settings->loss.beta == 0)
        return FAIL(ERR_USAGE,
                    "at --beta 0, KTO has no gradient, so nothing is learned; raise --beta");
    Kto kto = {0};
    Status status = trainer_run(
        settings, &(TrainerSpec){TRAINER_KTO, EXAMPLE_JUDGED, "saving the final model ...", learn,
                                 evaluate, .has_reference = true, prepare, &kto});
    examples_free(&kto.whole_train);
    examples_free(&kto.whole_eval);
    free(kto.answers);
    free(kto.undesirable);
    free(kto.mismatches.sequences);
    free(kto.mismatches.ids);
    free(kto.mismatches.skipped);
    return status;
}
