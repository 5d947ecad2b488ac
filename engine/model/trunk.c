/* The walk over a model's list of units: forward, backward, and ahead of both to prefetch. A
 * fetched unit serves all the passes in turn, so each gradient is summed in their order.
 *
 * They are fetched here, so a new kind of unit needs only its row below and its place in
 * Model.trunk. */
#include "engine/model/layers.h"
#include "engine/model/stash.h"

/* A table has the first pair, which is called for each of its pieces. Any other unit has the
 * second.
 */
static const struct {
    void (*piece_forward)(const Pass *pass, Piece piece);
    void (*piece_backward)(const Pass *pass, Piece piece);
    void (*forward)(const Unit *unit);
    void (*backward)(Pass *pass, const Unit *unit);
} kinds[] = {
    [UNIT_TOKENS] = {.piece_forward = tokens_forward, tokens_backward},
    [UNIT_STEM] = {.forward = stem_forward, stem_backward},
    [UNIT_POSITIONS] = {.piece_forward = positions_forward, positions_backward},
    [UNIT_INPUT] = {.forward = input_forward, input_backward},
    [UNIT_LAYER_TOKENS] = {.piece_forward = layer_tokens_forward, layer_tokens_backward},
    [UNIT_LAYER_INPUTS] = {.forward = layer_inputs_forward, layer_inputs_backward},
    [UNIT_BLOCK] = {.forward = block_forward, block_backward},
};

static bool is_table(TrunkUnit unit) {
    return kinds[unit.kind].piece_forward != NULL;
}

/* A lookup's backward pass does not read the table. */
static Access backward_access(TrunkUnit unit) {
    return is_table(unit) ? ACCESS_GRADIENTS : ACCESS_BOTH;
}

static void prefetch(Passes passes, TrunkUnit unit, Access access) {
    const Pass *pass = passes.items;
    if (is_table(unit))
        store_prefetch(pass->store, unit.segment, access);
    else if (unit.segment != NO_SEGMENT)
        unit_prefetch(pass, unit.segment, access);
    for (int i = 0; i < passes.count && unit.kind == UNIT_BLOCK; i++)
        block_prefetch(&passes.items[i], unit.layer, access);
}

static Unit fetch(const Pass *pass, TrunkUnit unit, Access access) {
    int rows = pass->batch.size.tokens;
    Unit fetched = unit.segment == NO_SEGMENT ? (Unit){pass, .rows = rows}
                                              : unit_fetch(pass, unit.segment, access, rows);
    fetched.layer = unit.layer;
    return fetched;
}

/* Whether the head adds to the unit's gradient too. */
static bool is_heads_table(const Pass *pass, TrunkUnit unit) {
    return unit.kind == UNIT_TOKENS && model_trains_tied_head(pass->model);
}

static void prefetch_backward(Passes passes, TrunkUnit unit) {
    if (!is_heads_table(passes.items, unit)) {
        prefetch(passes, unit, backward_access(unit));
        return;
    }
    for (const Pass *pass = passes.items; pass < passes.items + passes.count; pass++) {
        if (pass->defers_table)
            head_table_prefetch(pass);
        prefetch(passes, unit, backward_access(unit));
        store_prefetch_reduction(pass->store);
    }
}

void passes_prefetch(Passes passes, bool fused) {
    const Pass *pass = passes.items;
    const Model *model = pass->model;
    if (pass->output == OUTPUT_DIVERGENCE)
        store_begin_pass(pass->teacher.store, pass->teacher.unsharded);
    store_begin_pass(pass->store, pass->unsharded);
    if (pass->holds)
        store_hold(pass->store, pass->holds);
    for (int i = 0; i < model->trunk_count; i++)
        prefetch(passes, model->trunk[i], ACCESS_WEIGHTS);
    for (int i = 0; i < passes.count && pass->kind != PASS_PREFILL; i++) {
        head_prefetch(&passes.items[i], fused);
        if (!model_trains_tied_head(model))
            store_prefetch_reduction(pass->store);
    }
    for (int i = model->trunk_count - 1; i >= 0 && pass->kind == PASS_TRAIN; i--)
        prefetch_backward(passes, model->trunk[i]);
}

static void run_table(Passes passes, TrunkUnit unit, bool forward) {
    const Pass *first = passes.items;
    Access access = forward ? ACCESS_WEIGHTS : backward_access(unit);
    for (Piece piece = {0}; table_next(first, unit.segment, access, &piece);)
        for (const Pass *pass = first; pass < first + passes.count; pass++) {
            if (pass > first)
                store_renew(pass->store, &piece.lease);
            (forward ? kinds[unit.kind].piece_forward : kinds[unit.kind].piece_backward)(pass,
                                                                                         piece);
        }
}

static void run_whole(Passes passes, TrunkUnit unit, bool forward) {
    bool stashed = unit.kind == UNIT_BLOCK && passes.items->stash;
    Unit fetched = fetch(passes.items, unit, forward ? ACCESS_WEIGHTS : backward_access(unit));
    for (int i = 0; i < passes.count; i++) {
        Pass *pass = &passes.items[i];
        if (i > 0)
            store_renew(pass->store, &fetched.trained);
        if (stashed)
            stash_open(passes, i, unit.layer, forward);
        Unit own = unit_for(&fetched, pass);
        if (forward)
            kinds[unit.kind].forward(&own);
        else
            kinds[unit.kind].backward(pass, &own);
        if (stashed)
            stash_close(passes, i, unit.layer, forward);
    }
    unit_release(&fetched);
}

void passes_forward_unit(Passes passes, int index) {
    const Model *model = passes.items->model;
    TrunkUnit unit = model->trunk[index];
    (is_table(unit) ? run_table : run_whole)(passes, unit, true);
    if (passes.items->stash && index == model->trunk_count - 1)
        stash_prefetch(passes);
}

void passes_forward(Passes passes) {
    for (int i = 0; i < passes.items->model->trunk_count; i++)
        passes_forward_unit(passes, i);
}

void passes_end_head(Passes passes, int index) {
    if (!model_trains_tied_head(passes.items->model))
        store_reduce_unsharded(passes.items->store, index < passes.count - 1);
}

void passes_backward_unit(Passes passes, int index, bool fused) {
    TrunkUnit unit = passes.items->model->trunk[index];
    if (!is_heads_table(passes.items, unit)) {
        (is_table(unit) ? run_table : run_whole)(passes, unit, false);
        return;
    }
    for (int i = 0; i < passes.count; i++) {
        Pass *pass = &passes.items[i];
        if (pass->defers_table)
            head_table_gradient(pass, fused);
        run_table((Passes){pass, 1}, unit, false);
        store_reduce_unsharded(pass->store, i < passes.count - 1);
    }
}
