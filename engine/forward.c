/* Evaluation and training: from sequences to sets of passes, and from their outputs to the role. */
#include <string.h>

#include "base/random.h"
#include "engine/pass_set.h"

/* One call of a role's. */
typedef struct {
    Engine *engine;
    BatchSplit split;
    Objective objective;
    double weight;
    PassSet set; /* the one at hand */
} Call;

static size_t pick_bytes(const Pass *pass) {
    return pass->batch.size.picks * sizeof(float);
}

static Event request_outputs(const Call *call, int index) {
    const PassSet *set = &call->set;
    const Pass *pass = &set->passes[index];
    size_t own = (size_t)call->split.world->rank * set->rounds[index].most_outputs;
    op_copy(pass_stream(pass),
            (CopyOp){TO_HOST, set->outputs + own, pass->outputs, pick_bytes(pass)});
    return stream_mark(pass_stream(pass));
}

/* `first` is the index of the part's first sequence in the whole call. */
static void read_part(Objective objective, Sequences part, int first, const float *outputs,
                      float *derivatives) {
    memset(derivatives, 0, MAX(1, sequences_outputs(part)) * sizeof(float));
    for (int i = 0, pick = 0; i < part.count;) {
        Sequences group = sequences_group(part, i);
        objective.read(objective.context,
                       (GroupOutputs){first + i, outputs + pick, derivatives + pick});
        pick += (int)sequences_outputs(group);
        i += group.count;
    }
}

/* The role reads every rank's outputs, so all ranks know all that it computes from them. */
static Status read_round(const Call *call, int index, Event arrival) {
    const PassSet *set = &call->set;
    World *world = engine_world(call->engine);
    Round round = set->rounds[index];
    TRY(runtime_wait(call->engine->runtime, arrival));
    world_gather(world, set->outputs, round.most_outputs * sizeof(float));
    for (int rank = 0, first = round.first; rank < world->size; rank++) {
        Sequences part = round_part(call->split, first, rank);
        if (call->engine->output == OUTPUT_FEATURES)
            teacher_share_features(call->engine, call->split.call, part, rank);
        read_part(call->objective, part, first, set->outputs + (size_t)rank * round.most_outputs,
                  rank == world->rank ? set->derivatives : set->others_derivatives);
        first += part.count;
    }
    return OK;
}

static void send_derivatives(const Call *call, const Pass *pass) {
    const Engine *engine = call->engine;
    float *derivatives = call->set.derivatives;
    for (int i = 0; i < pass->batch.size.picks; i++)
        derivatives[i] *= engine->progress.loss_scale.factor;
    runtime_upload(engine->runtime, pass->derivatives, derivatives, pick_bytes(pass));
}

static bool is_fused(const Call *call) {
    return call->set.kind == PASS_TRAIN && call->objective.slope != 0;
}

/* The role reads the last fused head's outputs only once the backward pass is queued. Until then,
 * *unread is their arrival. */
static Status run_head(const Call *call, int index, Passes passes, Event *unread) {
    const Pass *pass = &passes.items[index];
    if (is_fused(call)) {
        float slope = call->set.rounds[index].own.count > 0 ? call->objective.slope : 0;
        for (int i = 0; i < pass->batch.size.picks; i++)
            call->set.derivatives[i] = slope;
        send_derivatives(call, pass);
        head_both(pass);
        *unread = request_outputs(call, index);
        passes_end_head(passes, index);
        return index < passes.count - 1 ? read_round(call, index, *unread) : OK;
    }
    head_forward(pass);
    TRY(read_round(call, index, request_outputs(call, index)));
    if (pass->kind == PASS_TRAIN) {
        send_derivatives(call, pass);
        head_backward(pass);
        passes_end_head(passes, index);
    }
    return OK;
}

/* A lone pass is short enough to finish. */
static Status check_interrupt(const Call *call) {
    return call->set.count > 1 ? runtime_check_interrupt(call->engine->runtime) : OK;
}

static Status run_units(Call *call) {
    Passes passes = pass_set_passes(&call->set);
    int units = call->engine->model.trunk_count;
    Event unread = 0;
    passes_prefetch(passes, is_fused(call));
    for (int unit = 0; unit < units; unit++) {
        TRY(check_interrupt(call));
        passes_forward_unit(passes, unit);
    }
    for (int i = 0; i < passes.count; i++) {
        TRY(check_interrupt(call));
        TRY(run_head(call, i, passes, &unread));
    }
    for (int unit = units - 1; unit >= 0 && call->set.kind == PASS_TRAIN; unit--) {
        TRY(check_interrupt(call));
        passes_backward_unit(passes, unit, is_fused(call));
    }
    pass_set_end(&call->set);
    return is_fused(call) ? read_round(call, passes.count - 1, unread) : OK;
}

/* A pass's auxiliary loss counts by its share of the call's tokens. */
static double balance_weight(const Call *call, int index) {
    Sequences own = call->set.rounds[index].own, all = call->split.call;
    return call->weight * (double)(sequences_tokens(own) + own.count) /
           (double)(sequences_tokens(all) + all.count);
}

static Status run_balancing(Call *call) {
    Engine *engine = call->engine;
    PassSet *set = &call->set;
    for (int i = 0; i < set->count; i++)
        balance_begin(&set->passes[i].balance, pass_stream(set->passes),
                      balance_weight(call, i) * engine_aux_loss_coef(engine) *
                          engine->progress.loss_scale.factor);
    TRY(run_units(call));
    for (int i = 0; i < set->count; i++) {
        const Balance *balance = &set->passes[i].balance;
        TRY(runtime_download(engine->runtime, set->balance_sums, balance->loads,
                             balance_bytes(balance)));
        engine->aux_loss += balance_weight(call, i) * balance_loss(balance, set->balance_sums);
    }
    return OK;
}

static uint64_t hash_of(Sequences sequences) {
    uint64_t hash = 0;
    for (const Sequence *s = sequences.items; s < sequences.items + sequences.count; s++)
        hash = random_hash(hash + s->first_output, s->ids, s->length * sizeof *s->ids);
    return hash;
}

static Status run(Engine *engine, PassKind kind, Sequences sequences, Objective objective,
                  double weight) {
    Runtime *runtime = engine->runtime;
    World *world = engine_world(engine);
    int largest = engine_largest_part(engine).tokens;
    BatchSplit split = {sequences, runtime->options.micro_batch_tokens, world,
                        engine_packing(engine, kind), largest};
    engine_phase(engine, kind == PASS_TRAIN ? "train" : "evaluate");
    if (world->size > 1 || split.packing.samples > 1)
        split.token_limit = MIN(split.token_limit, largest);
    if (world->size > 1)
        TRY(engine_check_input(engine, hash_of(sequences)));
    Call call = {engine, split, objective, weight, {engine, kind, .plan = pass_plan(engine, kind)}};
    for (int first = 0; first < sequences.count; first = call.set.rounds[call.set.count - 1].end) {
        TRY(runtime_check_interrupt(runtime));
        TRY(pass_set_begin(&call.set, call.split, first));
        Status status = engine_balances(engine, kind) ? run_balancing(&call) : run_units(&call);
        if (status == ERR_STOPPED)
            pass_set_end(&call.set);
        TRY(status);
    }
    return OK;
}

Status engine_evaluate(Engine *engine, Sequences sequences, Objective objective) {
    return run(engine, PASS_EVALUATE, sequences, objective, 0);
}

Status engine_train(Engine *engine, Sequences sequences, Objective objective, double weight) {
    assert(engine->options.training);
    return run(engine, PASS_TRAIN, sequences, objective, weight);
}
