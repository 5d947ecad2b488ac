#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "engine/decode/decoder.h"
#include "engine/plan/step_time.h"

static const char *place(const Runtime *runtime, Tier tier) {
    if (tier == TIER_DEVICE && !runtime->device->shares_host_memory)
        return "device";
    return tier == TIER_SWAP ? "nvme" : "host";
}

void plan_print_models(const PlanInput *input, const Plan *plan, Printer *print) {
    const Runtime *runtime = input->runtime;
    print("%-13s %10s  %-18s %s", "model", "parameters", "weights", "gradients and optimizer");
    for (int i = 0; i < input->count; i++) {
        const Engine *engine = input->members[i].engine;
        const EngineOptions *options = engine_options(engine);
        EngineNeeds needs = engine_needs(engine);
        StoreNeeds store = needs.store;
        char optimizer[64] = "";
        if (options->training)
            snprintf(optimizer, sizeof optimizer, " %10s %s%s",
                     size_text(store.optimizer_bytes).text,
                     place(runtime, store.placement.optimizer),
                     options->memory.recompute ? " (checkpointing)" : "");
        if (options->base_owner) {
            print("%-13s %9.1fM  shares the %s's%s", options->name,
                  engine_model(engine)->parameters / 1e6, engine_options(options->base_owner)->name,
                  optimizer);
            continue;
        }
        print("%-13s %9.1fM  %10s %-*s%s", options->name, engine_model(engine)->parameters / 1e6,
              size_text(store.weight_bytes).text, options->training ? 7 : 0,
              place(runtime, store.placement.weights), optimizer);
        if (runtime->options.world->size > 1)
            print("  at ZeRO stage %d", store.placement.stage);
        if (store.placement.optimizer != TIER_DEVICE && !runtime->device->shares_host_memory)
            print(store.placement.gradients_stay
                      ? "  its gradients are summed on the device, and leave it once an update"
                      : "  its gradients do not fit the device, and leave it layer by layer");
        if (needs.train_together > 1)
            print("  up to %d full micro-batches train together%s", needs.train_together,
                  needs.swapped_activations > 0 ? ", with activations in the swap" : "");
        if (options->generation.episodes > 0)
            print("  its KV cache takes %s, for waves of %d answers",
                  size_text(decoder_cache_bytes(engine)).text, options->generation.episodes);
        if (options->generation.episodes > 0 &&
            (store.placement.weights != TIER_DEVICE || store.placement.stage == 3))
            print("  while it generates, its weights are fetched once a %s",
                  options->memory.streams_generation ? "token, since they do not fit" : "rollout");
    }
    print("peak: %s of host memory, of a budget of %s", size_text(plan->peak[TIER_HOST]).text,
          size_text(input->budget[TIER_HOST]).text);
    if (!runtime->device->shares_host_memory)
        print("peak: %s of GPU memory, of a budget of %s", size_text(plan->peak[TIER_DEVICE]).text,
              size_text(input->budget[TIER_DEVICE]).text);
    if (plan->sent_per_step > 0)
        print("traffic: %s sent by each rank to train on a step of the longest rows",
              size_text(plan->sent_per_step).text);
    if (plan->peak[TIER_SWAP] > 0)
        print("swap: %s, and %s written in a step of the longest rows",
              size_text(plan->peak[TIER_SWAP]).text, size_text(plan->written_per_step).text);
}

void plan_print_phases(const Plan *plan, Printer *print) {
    static const char *const names[PHASE_COUNT] = {"load", "rollout", "update", "save"};
    print("%-8s %11s %11s %11s   %s", "phase", "device", "host", "nvme",
          "of which activations and KV cache");
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const uint64_t *bytes = plan->bytes[phase];
        print("%-8s %11s %11s %11s %13s", names[phase], size_text(bytes[TIER_DEVICE]).text,
              size_text(bytes[TIER_HOST]).text, size_text(bytes[TIER_SWAP]).text,
              size_text(plan->activations[phase]).text);
    }
    print("Every phase includes %s of staging buffers, and %s of program, libraries and data.",
          size_text(plan->staging).text, size_text(plan->process).text);
}

/* For three digits, with no exponent. */
static int decimals_for(double seconds) {
    return (int)clamp(2 - floor(log10(seconds)), 0, 6);
}

void plan_print_time(const PlanInput *input, const Plan *plan, Printer *print) {
    enum { SECONDS_A_DAY = 24 * 60 * 60 };
    if (input->step.rows == 0)
        return;
    if (!step_time_is_predictable(input)) {
        print("time: it is predicted only for one process on the CPU");
        return;
    }
    if (step_time_measure(input, plan->peak[TIER_SWAP]) != OK) {
        print("time: it cannot be predicted: %s", status_message());
        return;
    }
    StepTime time = step_time(input);
    double seconds = step_seconds(time);
    int decimals = decimals_for(seconds);
    char generation[96] = "", evaluation[64] = "";
    if (time.generation > 0)
        snprintf(generation, sizeof generation, "%.*f to generate answers of %.0f tokens, ",
                 decimals, time.generation, input->step.answer);
    if (time.evaluation > 0)
        snprintf(evaluation, sizeof evaluation, "%.*f to score, ", decimals, time.evaluation);
    print("time: about %.*f s a step: %s%s%.*f for the gradients and %.*f to update", decimals,
          seconds, generation, evaluation, decimals, time.training, decimals, time.update);
    DriveSpeeds drive = input->speeds->drive;
    if (plan->peak[TIER_SWAP] > 0)
        print("drive: it reads %.2f GB/s and writes %.2f; the run would write %.2f TB a day",
              1e-9 / drive.read, 1e-9 / drive.write, time.written / seconds * SECONDS_A_DAY / 1e12);
}
