#include "actor/dpo.h"

#include <float.h>
#include <math.h>

const char *const dpo_loss_names[] = {"sigmoid", "ipo", "hinge", "simpo", "orpo", NULL};

typedef struct {
    DpoBatch batch;
    Sequences computed; /* the pairs; for ORPO, with an output at every token of a chosen text */
    double text_weight; /* of such a token in ORPO's language-model loss; otherwise 0 */
    DpoLoss *result;
} DpoContext;

/* The answer of one text of a pair. */
typedef struct {
    double logprob, tokens; /* the first less the reference's, if there is one */
    double reward;
} Side;

/* A loss, and its derivatives by the chosen and the rejected log-probability, in units of beta. */
typedef struct {
    double loss, slopes[2];
} PairLoss;

static PairLoss logistic_loss(double margin, double smoothing) {
    double slope = smoothing - 1 / (1 + exp(margin));
    return (PairLoss){fmax(-margin, 0) + log1p(exp(-fabs(margin))) + smoothing * margin,
                      {slope, -slope}};
}

static PairLoss hinge_loss(double margin) {
    return margin >= 1 ? (PairLoss){0} : (PairLoss){1 - margin, {-1, 1}};
}

static PairLoss ipo_loss(const Side sides[2], double beta) {
    double miss =
        sides[0].logprob / sides[0].tokens - sides[1].logprob / sides[1].tokens - 1 / (2 * beta);
    return (PairLoss){miss * miss, {2 * miss / beta, -2 * miss / beta}};
}

/* A text that is certain in fp32 would have infinite odds. */
static PairLoss odds_ratio_loss(const Side sides[2], double beta) {
    double log_odds[2], rest[2];
    for (int s = 0; s < 2; s++) {
        double mean = sides[s].logprob / sides[s].tokens;
        rest[s] = fmax(-expm1(mean), FLT_EPSILON);
        log_odds[s] = mean - log(rest[s]);
    }
    PairLoss pair = logistic_loss(log_odds[0] - log_odds[1], 0);
    return (PairLoss){beta * pair.loss, {pair.slopes[0] / rest[0], pair.slopes[1] / rest[1]}};
}

/* For a loss of the tokens' mean log-probabilities. */
static PairLoss per_token(PairLoss pair, const Side sides[2]) {
    return (PairLoss){pair.loss,
                      {pair.slopes[0] / sides[0].tokens, pair.slopes[1] / sides[1].tokens}};
}

static PairLoss pair_loss(const DpoBatch *batch, const Side sides[2]) {
    double margin = sides[0].reward - sides[1].reward;
    switch (batch->type) {
    case DPO_IPO:
        return per_token(ipo_loss(sides, batch->beta), sides);
    case DPO_HINGE:
        return hinge_loss(margin);
    case DPO_SIMPO:
        return per_token(logistic_loss(margin - batch->gamma, batch->label_smoothing), sides);
    case DPO_ORPO:
        return per_token(odds_ratio_loss(sides, batch->beta), sides);
    default:
        return logistic_loss(margin, batch->label_smoothing);
    }
}

/* Whether output `i` of the sequence that was computed for `text` is one of its answer's. */
static bool in_answer(Sequence text, Sequence computed, int i) {
    if (computed.first_output == text.first_output && computed.skipped == text.skipped)
        return true;
    return i >= text.first_output && !(text.skipped && text.skipped[i]);
}

static Side read_side(const DpoContext *dpo, int index, const float *outputs) {
    const DpoBatch *batch = &dpo->batch;
    Sequence text = batch->pairs.items[index], computed = dpo->computed.items[index];
    bool relative = dpo_needs_reference(batch->type);
    Side side = {.tokens = fmax(1, sequence_outputs(text))};
    for (int i = 0, count = sequence_outputs(computed); i < count; i++)
        side.logprob += in_answer(text, computed, i) ? outputs[i] : 0;
    side.logprob -= relative ? batch->reference[index] : 0;
    side.reward = batch->beta * side.logprob / (relative ? 1 : side.tokens);
    return side;
}

static void add_dpo_loss(void *context, GroupOutputs group) {
    const DpoContext *dpo = context;
    const Sequence *texts = dpo->batch.pairs.items + group.first;
    const Sequence *computed = dpo->computed.items + group.first;
    DpoLoss *result = dpo->result;
    int counts[2] = {sequence_outputs(computed[0]), sequence_outputs(computed[1])};
    Side sides[2] = {read_side(dpo, group.first, group.outputs),
                     read_side(dpo, group.first + 1, group.outputs + counts[0])};
    PairLoss pair = pair_loss(&dpo->batch, sides);

    double weight = 2.0 / dpo->computed.count, scale = weight * dpo->batch.beta;
    for (int i = 0; i < counts[0]; i++) {
        double slope = in_answer(texts[0], computed[0], i) ? scale * pair.slopes[0] : 0;
        group.derivatives[i] = slope - dpo->text_weight;
        result->loss -= dpo->text_weight * group.outputs[i];
    }
    for (int i = 0; i < counts[1]; i++)
        group.derivatives[counts[0] + i] = scale * pair.slopes[1];
    result->loss += weight * pair.loss;
    result->accuracy += sides[0].reward > sides[1].reward;
    result->chosen_reward += weight * sides[0].reward;
    result->rejected_reward += weight * sides[1].reward;
}

/* ORPO also learns the chosen texts, and as in TRL their prompts too. */
static void learn_chosen_texts(DpoContext *dpo) {
    Sequences pairs = dpo->batch.pairs;
    Sequence *room = memcpy(dpo->batch.room, pairs.items, pairs.count * sizeof *room);
    double tokens = 0;
    for (Sequence *chosen = room; chosen < room + pairs.count; chosen += 2) {
        chosen->first_output = 0;
        chosen->skipped = NULL;
        tokens += chosen->length;
    }
    dpo->computed.items = room;
    dpo->text_weight = 1 / tokens;
}

static Status run(bool trains, Engine *actor, DpoBatch batch, DpoLoss *loss) {
    DpoContext dpo = {batch, batch.pairs, .result = loss};
    *loss = (DpoLoss){0};
    if (batch.type == DPO_ORPO)
        learn_chosen_texts(&dpo);
    Objective objective = {add_dpo_loss, &dpo, 0};
    TRY(trains ? engine_train(actor, dpo.computed, objective, 1)
               : engine_evaluate(actor, dpo.computed, objective));
    loss->accuracy /= 0.5 * batch.pairs.count;
    return OK;
}

Status dpo_train(Engine *actor, DpoBatch batch, DpoLoss *loss) {
    return run(true, actor, batch, loss);
}

Status dpo_evaluate(Engine *actor, DpoBatch batch, DpoLoss *loss) {
    return run(false, actor, batch, loss);
}
