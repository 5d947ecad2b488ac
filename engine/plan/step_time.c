#include "engine/plan/step_time.h"

#include <math.h>
#include <string.h>

#include "base/log.h"
#include "engine/pass_set.h"

/* Of parameters times tokens in a step: some seconds' work for a laptop. */
#define WORTH_MEASURING 2e10
/* Norms, rotations and sums beside the activation that is measured, which reads and writes about
 * as much as they do together. */
#define POINTWISE_PASSES 1.5

/* Seconds for one row. */
typedef struct {
    double forward, backward, recomputation;
} RowTime;

static double share_used(const ModelConfig *config, const Tensor *matrix, int rows) {
    if (!matrix->stacking.experts)
        return 1;
    const MixtureConfig *mixture = &config->blocks[matrix->layer].mixture;
    return fmin(1, (double)rows * mixture->chosen / mixture->experts);
}

static bool is_multiplied(const Model *model, const Tensor *tensor) {
    return tensor->kind == TENSOR_MATRIX && !model->segments[tensor->extent.segment].row;
}

/* The last block keeps its tape, and the others stop before their last product. */
static bool is_recomputed(const ModelConfig *config, const Tensor *matrix) {
    if (matrix->layer == NO_LAYER || matrix->layer == config->layers - 1)
        return false;
    const BranchConfig *feeding = &config->blocks[matrix->layer].feeding;
    return !feeding->out || feeding->output_norm || feeding->sum_norm ||
           !strstr(matrix->name, feeding->out);
}

static void add_matrices(RowTime *time, const Model *model, const OpSpeeds *speeds, RowShape row) {
    const ModelConfig *config = &model->config;
    int first_narrowed = model->blocks[config->layers - 1].out.first_tensor;
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *matrix = &model->tensors[i];
        if (!is_multiplied(model, matrix))
            continue;
        double tokens = share_used(config, matrix, 1) *
                        (i < first_narrowed ? row.tokens : fmin(row.tokens, row.outputs));
        double weights = (double)matrix->extent.count;
        double adapted = matrix->factors ? matrix->rows + matrix->columns : 0;
        double pointwise = POINTWISE_PASSES * matrix->rows * speeds->pointwise;
        double forward = weights * speeds->blocks.forward + adapted * speeds->adapter + pointwise;
        double backward =
            weights * (speeds->blocks.input_gradient +
                       (tensor_is_frozen(model, matrix) ? 0 : speeds->blocks.weight_gradient)) +
            adapted * speeds->adapter_backward + 2 * pointwise;
        time->forward += tokens * forward;
        time->backward += tokens * backward;
        time->recomputation += is_recomputed(config, matrix) ? tokens * forward : 0;
    }
}

/* For a token, in the units of OpSpeeds.attention, which are two multiply-adds. */
static double mixing_work(const BlockConfig *block, double length) {
    if (block->mixer == &delta_rule_mixer)
        return 1.5 * block->delta.heads.values * (double)delta_head_state(block->delta.heads);
    if (block->mixer != &attention_mixer)
        return 0;
    double window = block->attention.window ? fmin(block->attention.window, length) : length;
    Heads heads = block->attention.heads;
    return window * (1 - window / length / 2) * heads.queries * heads.width;
}

static RowTime trunk_time(const Model *model, const OpSpeeds *speeds, RowShape row) {
    RowTime time = {0};
    add_matrices(&time, model, speeds, row);
    for (int layer = 0; layer < model->config.layers; layer++) {
        double work = row.tokens * mixing_work(&model->config.blocks[layer], row.length);
        time.forward += work * speeds->attention;
        time.backward += work * speeds->attention_backward;
        time.recomputation += layer < model->config.layers - 1 ? work * speeds->attention : 0;
    }
    return time;
}

/* How many rows go in a micro-batch. */
static double rows_together(const PlanInput *input) {
    return fmax(1, floor(input->runtime->options.micro_batch_tokens / input->step.row.tokens));
}

static UsualBatch usual_batch(const PlanInput *input) {
    StepShape step = input->step;
    double rows = (double)step.rows * step.epochs / input->updates_per_step;
    rows /= ceil(rows / rows_together(input));
    return (UsualBatch){(int)ceil(rows * step.row.tokens), (int)ceil(rows * step.row.outputs),
                        (int)ceil(step.row.length), input->step.lanes};
}

static RowTime row_time(const PlanInput *input, int member) {
    const Model *model = engine_model(input->members[member].engine);
    const OpSpeeds *speeds = &input->speeds->ops[member];
    RowShape row = input->step.row;
    RowTime time = trunk_time(model, speeds, row);
    double logits = row.outputs * model->vocabulary.rows, width = model->vocabulary.width;
    double filling = logits * width * speeds->head.forward;
    double chunks = ceil(usual_batch(input).outputs /
                         (double)runtime_logit_rows(input->runtime, model->config.vocabulary));
    time.forward += filling + logits * speeds->logit;
    time.backward +=
        logits *
        (speeds->logit + width * (speeds->head.input_gradient + speeds->head.weight_gradient));
    time.backward += input->step.fuses_head ? 0 : filling * (1 - 1 / chunks);
    if (model_trains_tied_head(model)) /* of those that go together, all but one fill them again */
        time.backward +=
            filling *
            (1 - 1.0 / MAX(1, pass_plan(input->members[member].engine, PASS_TRAIN).together));
    return time;
}

static double transfer_seconds(const PlanInput *input, SwapTraffic traffic) {
    DriveSpeeds drive = input->speeds->drive;
    return (double)traffic.read * drive.read + (double)traffic.written * drive.write;
}

/* With one staging slot, nothing is read ahead. */
static double overlapped(const PlanInput *input, double computing, SwapTraffic traffic) {
    double moving = transfer_seconds(input, traffic);
    return input->runtime->options.staging_depth > 1 ? fmax(computing, moving) : computing + moving;
}

static SwapTraffic call_traffic(const PlanInput *input, const Engine *engine, bool trains,
                                double rows) {
    return engine_traffic(engine, trains, (int)ceil(rows / rows_together(input)));
}

static void add_training(StepTime *time, const PlanInput *input, int member, RowTime row) {
    const Engine *engine = input->members[member].engine;
    int updates = input->updates_per_step;
    int calls = updates * (1 + input->members[member].more_trainings);
    double rows = (double)input->step.rows * input->step.epochs / updates;
    double each =
        row.forward + row.backward + (engine->options.memory.recompute ? row.recomputation : 0);
    SwapTraffic passes = call_traffic(input, engine, true, rows);
    time->training += calls * overlapped(input, rows * each, passes);

    StoreNeeds store = store_needs(engine->store, engine_placement(engine));
    SwapTraffic state = {store.written_by_update + store.offloaded_gradient_bytes,
                         store.written_by_update};
    double stepping = (double)engine->model.trained_parameters * input->speeds->ops[member].update;
    time->update += updates * fmax(stepping, transfer_seconds(input, state));
    time->written += calls * (double)passes.written + updates * (double)state.written;
}

static void add_averaging(StepTime *time, const PlanInput *input, int member) {
    const Engine *engine = input->members[member].engine;
    StoreNeeds store = store_needs(engine->store, engine_placement(engine));
    SwapTraffic traffic = {store.tier_bytes[TIER_SWAP], store.tier_bytes[TIER_SWAP]};
    enum {
        MOVES_OF_A_WEIGHT = 4
    }; /* read its source's and its own, widen the one, write the other */
    double moving =
        MOVES_OF_A_WEIGHT * (double)store.weight_bytes * input->speeds->ops[member].memory;
    time->update += input->updates_per_step * overlapped(input, moving, traffic);
    time->written += input->updates_per_step * (double)traffic.written;
}

static double decoding_seconds(ProductSpeeds speeds, double lanes) {
    return speeds.decoding + (lanes - 1) * speeds.further_lane;
}

static double token_seconds(const PlanInput *input, int member, int lanes) {
    const Model *model = engine_model(input->members[member].engine);
    const OpSpeeds *speeds = &input->speeds->ops[member];
    double logits = model->vocabulary.rows;
    double cached = (input->step.prompt + input->step.answer / 2) * (double)model->cache.per_slot +
                    2 * (double)model->cache.per_state;
    double seconds = logits * model->vocabulary.width * decoding_seconds(speeds->head, lanes) +
                     lanes * (2 * logits * speeds->logit + cached * sizeof(float) * speeds->memory);
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        double factors = t->factors ? t->factors->rows * (t->rows + t->columns) : 0;
        double share = share_used(&model->config, t, lanes);
        double rows = lanes * share_used(&model->config, t, 1) / share;
        if (is_multiplied(model, t))
            seconds += share * (((double)t->extent.count + factors) *
                                    decoding_seconds(speeds->blocks, rows) +
                                POINTWISE_PASSES * rows * t->rows * speeds->pointwise);
    }
    return seconds;
}

static double generation_seconds(const PlanInput *input, int member) {
    const Engine *engine = input->members[member].engine;
    const OpSpeeds *speeds = &input->speeds->ops[member];
    StepShape step = input->step;
    int lanes = engine->options.generation.episodes;
    StoreNeeds store = store_needs(engine->store, engine_placement(engine));
    SwapTraffic weights = {.read = store.placement.weights == TIER_SWAP ? store.weight_bytes : 0};
    double token = token_seconds(input, member, lanes);
    RowShape prompt = {step.prompt - engine->options.common_prompt * (1 - 1.0 / step.prompts), 0,
                       step.prompt};
    double prefill = step.prompts * trunk_time(&engine->model, speeds, prompt).forward;
    double tokens = ceil((double)step.rows / lanes) * step.answer;
    if (engine->options.memory.streams_generation)
        return overlapped(input, prefill, weights) + tokens * overlapped(input, token, weights);
    return transfer_seconds(input, weights) + prefill + tokens * token;
}

StepTime step_time(const PlanInput *input) {
    StepTime time = {0};
    for (int i = 0; i < input->count; i++) {
        const Engine *engine = input->members[i].engine;
        if (engine->options.ema_source) {
            add_averaging(&time, input, i);
            continue;
        }
        RowTime row = row_time(input, i);
        int evaluations = !engine->options.training + input->members[i].more_evaluations;
        SwapTraffic traffic = call_traffic(input, engine, false, input->step.rows);
        time.evaluation += evaluations * overlapped(input, input->step.rows * row.forward, traffic);
        if (engine->options.training)
            add_training(&time, input, i, row);
        if (engine->options.generation.episodes > 0) /* a teacher does so in its student's place */
            time.generation = generation_seconds(input, i);
    }
    return time;
}

bool step_time_is_predictable(const PlanInput *input) {
    const Runtime *runtime = input->runtime;
    return input->speeds && input->step.rows > 0 && runtime->device == runtime->host &&
           runtime->options.world->size == 1;
}

bool step_time_is_worth_measuring(const PlanInput *input) {
    double tokens = input->step.rows * input->step.row.tokens;
    return tokens * (double)engine_model(input->members->engine)->parameters >= WORTH_MEASURING;
}

/* Whether what was measured for one engine holds all that a later one needs. */
static bool speeds_serve(const Engine *measured, const Engine *other) {
    const Model *a = &measured->model, *b = &other->model;
    return a->config.width == b->config.width && a->largest_rank >= b->largest_rank &&
           measured->options.type == other->options.type &&
           a->quantized_parameters == b->quantized_parameters &&
           other->options.generation.episodes == 0 &&
           (a->head == HEAD_TOKENS || b->head == HEAD_SCALAR) &&
           (!other->options.training || a->lora.only == b->lora.only);
}

Status step_time_measure(const PlanInput *input, uint64_t swap_bytes) {
    Speeds *speeds = input->speeds;
    size_t room = input->budget[TIER_HOST] - MIN(input->budget[TIER_HOST], memory_resident_bytes());
    for (int i = 0; i < input->count && !speeds->has_ops; i++) {
        const Engine *engine = input->members[i].engine;
        int like = 0;
        while (like < i && !speeds_serve(input->members[like].engine, engine) &&
               !engine->options.ema_source)
            like++;
        if (like < i)
            speeds->ops[i] = speeds->ops[like];
        else
            TRY(speeds_measure_ops(engine, usual_batch(input), room / 2, &speeds->ops[i]));
    }
    speeds->has_ops = true;
    if (swap_bytes > 0 && !speeds->has_drive)
        TRY(speeds_measure_drive(input->swap_folder ? input->swap_folder : ".",
                                 input->runtime->options.aio, swap_bytes, room / 2,
                                 &speeds->drive));
    speeds->has_drive |= swap_bytes > 0;
    return OK;
}
