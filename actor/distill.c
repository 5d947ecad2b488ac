#include "actor/distill.h"

typedef struct {
    Sequences texts;
    double *sums; /* one for each text, or NULL */
    double total;
} Divergences;

static void add_divergences(void *context, GroupOutputs group) {
    Divergences *all = context;
    Sequences texts = sequences_group(all->texts, group.first);
    for (int i = 0; i < texts.count; i++) {
        double sum = 0;
        for (int left = sequence_outputs(texts.items[i]); left > 0; left--)
            sum += *group.outputs++;
        if (all->sums)
            all->sums[group.first + i] = sum;
        all->total += sum;
    }
}

Status distill_train(Engine *student, Sequences texts, double beta, double *loss) {
    Divergences all = {texts, NULL, 0};
    double weight = 1.0 / MAX(1, sequences_outputs(texts));
    TRY(engine_train_divergence(student, texts, beta, (Objective){add_divergences, &all, weight}));
    *loss = weight * all.total;
    return OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): written through the context */
Status distill_divergences(Engine *student, Sequences texts, double beta, double *sums) {
    Divergences all = {texts, sums, 0};
    return engine_evaluate_divergence(student, texts, beta, (Objective){add_divergences, &all, 0});
}
