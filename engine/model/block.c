/* The one transformer block. It has two branches, the mixer's and the feed-forward's, and each is
 *
 *     y = sum_norm(x + finish(part(norm(x))))
 *
 * where either norm may be absent, and `finish` is an output norm, or else any of dropout and a
 * scale. In a parallel block, the second branch's norm reads the block's input instead of the
 * first's result. Norms are cheap, so the backward pass computes their outputs again.
 * Gemma 4 has a third branch, which injects the block's own input, and then a constant factor.
 *
 * After the last block's mixer, no token reads another. So from there on it computes only the rows
 * that the head will pick. */
#include "engine/model/part.h"

/* A branch of one block, with its arrays. */
typedef struct {
    const BranchNorms *norms;
    Dropout dropout;
    Buf x, residual, y; /* the first two are the same, except in a parallel block's second branch */
    Buf result, sum;    /* the inputs of the output norm and of the sum's; otherwise what follows */
} Branch;

typedef struct {
    const BlockConfig *config;
    const BlockLayers *layers;
    Site mixer;
    Site feed_forward; /* its unit has the rows that go on after the mixer */
    Site injector;     /* if it has weights */
    bool narrows;      /* to the picks */
    Branch mixing, feeding, injecting;
    Buf mixed, d_mixed;
    Buf mixed_onward; /* the rows of `mixed` that go on */
} Block;

static bool is_last(const Pass *pass, int layer) {
    return layer == pass->model->config.layers - 1;
}

static Branch carve_branch(Site *site, const BranchNorms *norms, int index, Buf x, Buf y) {
    const Pass *pass = site->unit.pass;
    int width = pass->model->config.width;
    Branch branch = {norms, pass_dropout(pass, DROP_RESIDUAL, 2 * site->unit.layer + index), .x = x,
                     .residual = x, .y = y};
    branch.sum = norms->sum.width ? site_rows(site, &site->tape, width) : y;
    branch.result = norms->output.width ? site_rows(site, &site->tape, width) : branch.sum;
    return branch;
}

/* The parts follow each other on the tape, and take turns at the scratch. The arenas come back
 * with what the block has used. */
static Block carve_block(const Unit *unit, Buf x, Buf y, Arena *tape, Arena *scratch) {
    const Pass *pass = unit->pass;
    const BlockConfig *config = &pass->model->config.blocks[unit->layer];
    const BlockLayers *layers = &pass->model->blocks[unit->layer];
    Site site = {*unit, config, layers->mixer, *tape, *scratch};
    Buf middle = site_rows(&site, &site.tape, layers->out.outputs);
    Block block = {config, layers, .mixed = site_rows(&site, &site.tape, layers->out.inputs)};
    block.mixed_onward = block.mixed;
    block.mixing = carve_branch(&site, &layers->mixing, 0, x, middle);
    Buf fed = layers->injector ? site_rows(&site, &site.tape, layers->out.outputs) : y;
    block.feeding = carve_branch(&site, &layers->feeding, 1, middle, fed);
    block.injecting = carve_branch(&site, &layers->injecting, 1, fed, y);
    block.feeding.x = config->parallel ? x : middle;
    if (site_trains(&site))
        block.d_mixed = site_rows(&site, &site.scratch, layers->out.inputs);

    block.mixer = site;
    config->mixer->part.carve(&site);
    size_t most_scratch = site.scratch.used;
    site = block.feed_forward = (Site){*unit, config, layers->feed_forward, site.tape, *scratch};
    config->feed_forward->part.carve(&site);
    most_scratch = MAX(most_scratch, site.scratch.used);
    site = block.injector = (Site){*unit, config, layers->injector, site.tape, *scratch};
    if (layers->injector)
        layer_input_feed_forward.part.carve(&site);
    tape->used = site.tape.used;
    scratch->used = MAX(most_scratch, site.scratch.used);
    return block;
}

BlockBytes block_bytes(const Pass *pass, int layer) {
    Unit unit = {pass, pass->batch.size.tokens, .layer = layer};
    Arena tape = {0}, scratch = {0};
    carve_block(&unit, (Buf){0}, (Buf){0}, &tape, &scratch);
    return (BlockBytes){tape.used, scratch.used};
}

static Block block_of(const Unit *unit) {
    const Pass *pass = unit->pass;
    Arena tape = pass_tape(pass, unit->layer), scratch = pass->block_scratch;
    Buf input = pass->stash ? pass->block_input : pass_hidden(pass, unit->layer);
    Block block = carve_block(unit, input, pass_hidden(pass, unit->layer + 1), &tape, &scratch);
    block.narrows = is_last(pass, unit->layer) && pass_narrows(pass);
    if (block.narrows) {
        block.feed_forward.unit.rows = pass->batch.size.picks;
        block.mixing.residual = pass->picked_input;
        block.mixed_onward = pass->picked_mixed;
        block.feeding.x = block.config->parallel ? pass->picked_input : block.feeding.x;
    }
    return block;
}

static bool opens_with_norm(const Branch *branch) {
    return branch->norms->input.width > 0;
}

/* What the branch's part reads. */
static Buf branch_open(const Unit *unit, const Branch *branch) {
    if (!opens_with_norm(branch))
        return branch->x;
    norm_forward(unit, branch->norms->input, branch->x, unit->pass->normed);
    return unit->pass->normed;
}

/* Where the part puts the gradient of that. Without a norm, it adds to it. */
static Buf branch_d_input(const Pass *pass, const Branch *branch) {
    return opens_with_norm(branch) ? pass->d_normed : pass->d_hidden;
}

/* From there, adds the branch's share to d_hidden. */
static void branch_open_backward(const Unit *unit, const Branch *branch) {
    const Pass *pass = unit->pass;
    if (opens_with_norm(branch))
        norm_backward(unit, branch->norms->input, branch->x, pass->d_normed, pass->d_hidden, true);
}

/* Whether anything stands between the part and the residual sum. */
static bool is_finished(const Pass *pass, const Branch *branch) {
    bool scaled = branch->dropout.rate > 0 || pass->model->config.residual_scale != 1;
    assert(!(scaled && branch->norms->output.width));
    return scaled || branch->norms->output.width;
}

/* Otherwise the part's last product makes the sum. */
static Buf branch_addend(const Pass *pass, const Branch *branch) {
    return is_finished(pass, branch) ? (Buf){0} : branch->residual;
}

static DropoutOp scaling_op(const Unit *unit, const Branch *branch, Buf in, Buf addend, Buf out) {
    const ModelConfig *config = &unit->pass->model->config;
    return (DropoutOp){unit->rows, config->width, branch->dropout,       in,
                       out,        addend,        config->residual_scale};
}

/* From `result` to `y`. */
static void branch_close(const Unit *unit, const Branch *branch) {
    const Pass *pass = unit->pass;
    if (branch->norms->output.width) {
        NormOp op = norm_op(unit, branch->norms->output, branch->result, branch->sum);
        op.addend = branch->residual;
        op_norm(pass_stream(pass), op);
    } else if (is_finished(pass, branch)) {
        op_dropout(pass_stream(pass),
                   scaling_op(unit, branch, branch->result, branch->residual, branch->sum));
    }
    if (branch->norms->sum.width)
        norm_forward(unit, branch->norms->sum, branch->sum, branch->y);
}

/* From d_hidden, which becomes the gradient of the residual sum, gives that of `result`. */
static Buf branch_close_backward(Pass *pass, const Unit *unit, const Branch *branch) {
    if (branch->norms->sum.width) {
        Buf d_y = pass->d_hidden;
        pass->d_hidden = pass->d_normed;
        pass->d_normed = d_y;
        norm_backward(unit, branch->norms->sum, branch->sum, d_y, pass->d_hidden, false);
    }
    if (!is_finished(pass, branch))
        return pass->d_hidden;
    if (branch->norms->output.width)
        norm_backward(unit, branch->norms->output, branch->result, pass->d_hidden, pass->d_result,
                      false);
    else
        op_dropout(pass_stream(pass),
                   scaling_op(unit, branch, pass->d_hidden, (Buf){0}, pass->d_result));
    return pass->d_result;
}

static void narrow(const Pass *pass, const Block *block) {
    const Layer *out = &block->layers->out;
    pass_pick(pass, out->outputs, block->mixing.x, pass->picked_input);
    pass_pick(pass, out->inputs, block->mixed, pass->picked_mixed);
}

/* Turns a gradient's rows from picks into tokens, by way of `spare`. */
static void spread(const Pass *pass, int width, Buf gradient, Buf spare) {
    size_t bytes = (size_t)pass->batch.size.picks * width * type_size(gradient.type);
    op_copy(pass_stream(pass), (CopyOp){WITHIN_DEVICE, spare.data, gradient.data, bytes});
    pass_spread(pass, width, spare, gradient);
}

static void narrow_backward(const Pass *pass, const Block *block) {
    const Layer *out = &block->layers->out;
    spread(pass, out->outputs, pass->d_hidden, pass->picked_input);
    spread(pass, out->inputs, block->d_mixed, pass->picked_mixed);
}

static void inject(const Block *block) {
    const Unit *unit = &block->injector.unit;
    const Branch *branch = &block->injecting;
    layer_input_feed_forward.forward(block->injector, branch->x, branch_addend(unit->pass, branch),
                                     branch->result);
    branch_close(unit, branch);
}

static void inject_backward(Pass *pass, const Block *block) {
    Buf d_result = branch_close_backward(pass, &block->injector.unit, &block->injecting);
    layer_input_feed_forward.backward(block->injector, block->injecting.x, d_result, pass->d_hidden,
                                      true);
}

/* Of the block's output, or of its gradient. */
static void multiply_by_scalar(const Block *block, Buf rows) {
    const Unit *unit = &block->feed_forward.unit;
    size_t count = (size_t)unit->rows * unit->pass->model->config.width;
    if (block->config->scalar)
        op_blend(
            pass_stream(unit->pass),
            (BlendOp){count, rows, rows, 1, .factor = weights_at(unit, block->layers->scalar)});
}

/* Without `wants_output`, it stops once the tape and the cache have what they need. */
static void run_forward(const Block *block, bool wants_output) {
    const Unit *all = &block->mixer.unit, *onward = &block->feed_forward.unit;
    const Branch *mixing = &block->mixing, *feeding = &block->feeding;
    const Pass *pass = all->pass;
    bool only_cache = pass->kind == PASS_PREFILL && !wants_output;
    bool only_tape = !wants_output && !feeding->norms->output.width && !feeding->norms->sum.width;

    block->config->mixer->forward(block->mixer, branch_open(all, mixing),
                                  only_cache ? (Buf){0} : block->mixed);
    if (only_cache)
        return;
    if (block->narrows)
        narrow(pass, block);
    linear_forward(onward, &block->layers->out, block->mixed_onward, branch_addend(pass, mixing),
                   mixing->result);
    branch_close(onward, mixing);

    block->config->feed_forward->forward(block->feed_forward, branch_open(onward, feeding),
                                         branch_addend(pass, feeding),
                                         only_tape ? (Buf){0} : feeding->result);
    if (!only_tape)
        branch_close(onward, feeding);
    if (block->layers->injector)
        inject(block);
    if (wants_output)
        multiply_by_scalar(block, block->injecting.y);
}

/* Whether a prefill has more to do after this layer. The blocks that borrow come last. */
static bool precedes_cache(const Pass *pass, int layer) {
    return !is_last(pass, layer) &&
           pass->model->config.blocks[layer + 1].attention.kv != KV_BORROWED;
}

void block_forward(const Unit *unit) {
    Block block = block_of(unit);
    bool prefills = unit->pass->kind == PASS_PREFILL;
    if (!prefills || block.config->attention.kv != KV_BORROWED)
        run_forward(&block, !prefills || precedes_cache(unit->pass, unit->layer));
}

void block_backward(Pass *pass, const Unit *unit) {
    Block block = block_of(unit);
    const BlockConfig *config = block.config;
    const Unit *onward = &block.feed_forward.unit;
    const Branch *mixing = &block.mixing, *feeding = &block.feeding;
    if (pass_recomputes(pass, unit->layer))
        run_forward(&block, false);

    multiply_by_scalar(&block, pass->d_hidden);
    if (block.layers->injector)
        inject_backward(pass, &block);
    Buf d_result = branch_close_backward(pass, onward, feeding);
    config->feed_forward->backward(block.feed_forward, branch_open(onward, feeding), d_result,
                                   branch_d_input(pass, feeding), !opens_with_norm(feeding));
    if (!config->parallel)
        branch_open_backward(onward, feeding);
    d_result = branch_close_backward(pass, onward, mixing);
    linear_backward(onward, &block.layers->out, block.mixed_onward, d_result, block.d_mixed, false);
    if (config->parallel) /* the mixer's output gets nothing from the feed-forward's input */
        branch_open_backward(onward, feeding);

    if (block.narrows)
        narrow_backward(pass, &block);
    config->mixer->backward(block.mixer, branch_open(unit, mixing), block.mixed, block.d_mixed,
                            branch_d_input(pass, mixing), !opens_with_norm(mixing));
    branch_open_backward(unit, mixing);
}

void block_prefetch(const Pass *pass, int layer, Access access) {
    const FeedForward *part = pass->model->config.blocks[layer].feed_forward;
    if (part->prefetch)
        part->prefetch(pass, layer, access);
}
