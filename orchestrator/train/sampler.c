#include "orchestrator/train/sampler.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"

Status sampler_create(Sampler *sampler, const BatchOptions *options, int seed, int examples,
                      int64_t per_step) {
    *sampler = (Sampler){.examples = examples,
                         .per_step = (int)MIN(per_step, examples),
                         .key = random_derive(seed, RANDOM_ORDER),
                         .ordered_epoch = -1};
    sampler->steps_per_epoch = CEIL_DIV(examples, sampler->per_step);
    int64_t steps = options->max_steps != AUTO
                        ? options->max_steps
                        : (int64_t)options->num_train_epochs * sampler->steps_per_epoch;
    if (steps > INT32_MAX)
        return FAIL(ERR_USAGE, "--num_train_epochs %d makes too many steps; lower it",
                    options->num_train_epochs);
    sampler->steps = (int)steps;
    sampler->epochs = (int)CEIL_DIV(steps, sampler->steps_per_epoch);
    return ALLOC(sampler->order, examples);
}

void sampler_free(Sampler *sampler) {
    free(sampler->order);
}

BatchIndices sampler_batch(Sampler *sampler, int step) {
    int epoch = step / sampler->steps_per_epoch, index = step % sampler->steps_per_epoch;
    int first = index * sampler->per_step;
    if (epoch != sampler->ordered_epoch)
        random_permutation(random_derive(sampler->key, epoch), sampler->order, sampler->examples);
    sampler->ordered_epoch = epoch;
    return (BatchIndices){.step = step,
                          .epoch = epoch,
                          .index = index,
                          .ends_epoch =
                              index + 1 == sampler->steps_per_epoch || step + 1 == sampler->steps,
                          .examples = sampler->order + first,
                          .count = MIN(sampler->per_step, sampler->examples - first)};
}

void sampler_print_epoch(const Sampler *sampler, BatchIndices batch, const char *kind,
                         int64_t batch_rows) {
    log_script("Beginning of Epoch %d/%d, Total %s Batches %d", batch.epoch + 1, sampler->epochs,
               kind, (int)CEIL_DIV(sampler->examples, MIN(sampler->examples, batch_rows)));
}

int sampler_epoch_ended(const Sampler *sampler, int steps) {
    bool ended = steps % sampler->steps_per_epoch == 0 || steps >= sampler->steps;
    return ended ? (int)CEIL_DIV((int64_t)steps, sampler->steps_per_epoch) : -1;
}

int64_t sampler_rows(const Sampler *sampler, int steps) {
    return (int64_t)(steps / sampler->steps_per_epoch) * sampler->examples +
           (int64_t)(steps % sampler->steps_per_epoch) * sampler->per_step;
}

int64_t sampler_updates(const Sampler *sampler, int size) {
    int last_count = sampler->examples - (sampler->steps_per_epoch - 1) * sampler->per_step;
    int64_t last_steps = sampler->steps / sampler->steps_per_epoch;
    return last_steps * CEIL_DIV(last_count, size) +
           (sampler->steps - last_steps) * CEIL_DIV(sampler->per_step, size);
}
