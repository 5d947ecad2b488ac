#include "actor/kto.h"

#include <math.h>

typedef struct {
    KtoBatch batch;
    KtoLoss *result;
} KtoContext;

static void add_kto_loss(void *context, GroupOutputs group) {
    const KtoContext *kto = context;
    const KtoBatch *batch = &kto->batch;
    int count = sequence_outputs(batch->answers.items[group.first]);
    bool bad = batch->undesirable[group.first];
    double log_ratio = -batch->reference[group.first];
    for (int i = 0; i < count; i++)
        log_ratio += group.outputs[i];

    double weight =
        (bad ? batch->undesirable_weight : batch->desirable_weight) / batch->answers.count;
    double scale = bad ? -batch->beta : batch->beta;
    double loss = 1 / (1 + exp(scale * (log_ratio - batch->kl)));
    for (int i = 0; i < count; i++)
        group.derivatives[i] = -weight * scale * loss * (1 - loss);
    kto->result->loss += weight * loss;
    kto->result->rewards[bad] += batch->beta * log_ratio;
    kto->result->counts[bad]++;
}

static Status run(bool trains, Engine *actor, KtoBatch batch, KtoLoss *loss) {
    *loss = (KtoLoss){0};
    Objective objective = {add_kto_loss, &(KtoContext){batch, loss}, 0};
    TRY(trains ? engine_train(actor, batch.answers, objective, 1)
               : engine_evaluate(actor, batch.answers, objective));
    for (int bad = 0; bad < 2; bad++)
        loss->rewards[bad] /= MAX(1, loss->counts[bad]);
    return OK;
}

Status kto_train(Engine *actor, KtoBatch batch, KtoLoss *loss) {
    return run(true, actor, batch, loss);
}

Status kto_evaluate(Engine *actor, KtoBatch batch, KtoLoss *loss) {
    return run(false, actor, batch, loss);
}

Sequences kto_mismatch(Sequences answers, int limit, KtoMismatches room) {
    Sequence other = answers.items[answers.count - 1];
    for (int i = 0; i < answers.count; i++) {
        Sequence own = answers.items[i];
        int prompt = own.first_output + 1;
        int answer = MIN(other.length - other.first_output, limit - prompt);
        memcpy(room.ids, own.ids, prompt * sizeof *room.ids);
        memcpy(room.ids + prompt, other.ids + other.first_output + 1, answer * sizeof *room.ids);
        if (other.skipped)
            memcpy(room.skipped + own.first_output, other.skipped + other.first_output, answer);
        room.sequences[i] = (Sequence){room.ids, prompt + answer - 1, own.first_output,
                                       .key = own.key, other.skipped ? room.skipped : NULL};
        room.ids += prompt + answer;
        room.skipped += prompt + answer;
        other = own;
    }
    return (Sequences){room.sequences, answers.count};
}
