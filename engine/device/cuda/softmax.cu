/* Softmax over the vocabulary, a block for each row: log-probabilities, their gradient, sampling.
 */
#include <float.h>

#include "engine/device/cuda/pack.cuh"
#include "engine/device/lane.h"

constexpr int MOST_THREADS = 512, SAMPLING_THREADS = 1024;

/* A token's weight is exp((logit - top) * scale). */
struct Weights {
    const float *logits;
    int count;
    float scale, top;

    /* The logarithms of a pack's weights. */
    DEVICE Pack exponents(Pack pack) const {
        FOR_PACK(i) {
            pack.at[i] = (pack.at[i] - top) * scale;
        }
        return pack;
    }

    DEVICE float logprob(int id, float sum) const {
        return (logits[id] - top) * scale - logf(sum);
    }
};

/* Zero from `left` on. */
DEVICE Pack weigh(Pack exponents, int left) {
    FOR_PACK(i) {
        exponents.at[i] = i < left ? __expf(exponents.at[i]) : 0;
    }
    return exponents;
}

/* The block calls visit(column, pack) along a row, and fetches each pack one visit ahead. */
template <typename Visit> DEVICE void for_row_ahead(const float *row, int width, Visit visit) {
    int stride = blockDim.x * PACK, column = threadIdx.x * PACK;
    for (Pack next = load(row, column, width - column); column < width; column += stride) {
        Pack pack = next;
        next = load(row, column + stride, width - column - stride);
        visit(column, pack);
    }
}

DEVICE float top_of(const Pack &logits, int left, float top) {
    FOR_PACK(i) {
        top = i < left ? fmaxf(top, logits.at[i]) : top;
    }
    return top;
}

static __global__ void cap_logits(SoftCapOp op) {
    int column = grid_column(), left = op.logits.vocabulary - column;
    float *row = logits_row(op.logits, blockIdx.x), cap = op.logits.cap;
    follow_previous_kernel();
    Pack pack = load(row, column, left) * (1 / cap);
    FOR_PACK(i) {
        pack.at[i] = tanhf(pack.at[i]);
    }
    store(row, column, left, pack * cap);
}

void cuda_soft_cap(Stream *stream, const SoftCapOp *op) {
    launch_early(stream, cap_logits, grid_of_packs(op->rows, op->logits.vocabulary), *op);
}

/* In one pass: each thread keeps its sum relative to the largest logit that it has met. */
static __global__ void __launch_bounds__(MOST_THREADS) find_logprobs(LogprobOp op) {
    Weights w = {logits_row(op.logits, blockIdx.x), op.logits.vocabulary, op.scale, -FLT_MAX};
    float sum = 0;
    for_row_ahead(w.logits, w.count, [&](int column, const Pack &logits) {
        float before = w.top;
        int left = w.count - column;
        w.top = top_of(logits, left, before);
        sum = sum * __expf((before - w.top) * w.scale) + total(weigh(w.exponents(logits), left));
    });
    float own_top = w.top;
    w.top = block_reduce(own_top, Larger());
    sum = block_reduce(sum * __expf((own_top - w.top) * w.scale), Add());
    if (threadIdx.x == 0) {
        op.normalizers[blockIdx.x] = w.top * w.scale + logf(sum);
        op.logprobs[blockIdx.x] = w.logprob(op.targets[blockIdx.x], sum);
    }
}

void cuda_logprob(Stream *stream, const LogprobOp *op) {
    launch(stream, find_logprobs, grid_of_rows(op->rows, op->logits.vocabulary, MOST_THREADS), *op);
}

static __global__ void find_d_logits(LogprobBackwardOp back) {
    const LogprobOp &op = back.forward;
    int column = grid_column(), left = op.logits.vocabulary - column;
    if (left <= 0)
        return;
    size_t row = blockIdx.x, at = row * op.logits.stride + column;
    float normalizer = op.normalizers[row], factor = -back.d_logprobs[row] * op.scale;
    int target = op.targets[row] - column;
    float at_target = expm1f(op.logprobs[row]); /* exact where the target is all but certain */
    Pack pack = load(op.logits.data, at, left);
    float over_cap = op.logits.cap ? __fdividef(1, op.logits.cap) : 0;
    FOR_PACK(i) {
        float tangent = pack.at[i] * over_cap;
        pack.at[i] = i == target ? at_target : __expf(pack.at[i] * op.scale - normalizer);
        if (op.logits.cap)
            pack.at[i] *= 1 - tangent * tangent;
    }
    store(back.d_logits, at, left, pack * factor);
}

void cuda_logprob_backward(Stream *stream, const LogprobBackwardOp *op) {
    launch(stream, find_d_logits, grid_of_packs(op->forward.rows, op->forward.logits.vocabulary),
           *op);
}

/* Leaves w.top at the top logit, and gives the first token that has it; or 0 if none is finite. */
DEVICE int find_likeliest(Weights &w) {
    int first = 0;
    for_row_ahead(w.logits, w.count, [&](int column, const Pack &logits) {
        FOR_PACK(i) {
            if (column + i < w.count && logits.at[i] > w.top)
                w.top = logits.at[i], first = column + i;
        }
    });
    float own_top = w.top;
    w.top = block_reduce(own_top, Larger());
    return block_reduce(own_top == w.top ? first : w.count, Smaller());
}

/* Of the weights of the tokens in [first, end) whose logits are not below `least`: their sum, and
 * that of weight times logarithm. */
DEVICE float2 sum_weights(const Weights &w, float least, int first, int end) {
    float2 sums = {0, 0};
    for (int c = first; c < end; c += PACK) {
        Pack logits = load(w.logits, c, end - c), exponents = w.exponents(logits);
        Pack weights = weigh(exponents, end - c);
        FOR_PACK(i) {
            weights.at[i] = logits.at[i] < least ? 0 : weights.at[i];
        }
        sums.x += total(weights);
        sums.y += total(weights * exponents);
    }
    return sums;
}

/* A row's tokens, divided at a logit. */
struct Division {
    float amount;       /* of those at or above it: their number, or their weight */
    float above, below; /* the nearest logit on each side */
};

DEVICE Division divide_at(const Weights &w, float at, bool weighed) {
    Division own = {0, w.top, -FLT_MAX};
    for (int i = threadIdx.x; i < w.count; i += blockDim.x) {
        float logit = w.logits[i];
        if (logit >= at) {
            own.amount += weighed ? __expf((logit - w.top) * w.scale) : 1;
            own.above = fminf(own.above, logit);
        } else {
            own.below = fmaxf(own.below, logit);
        }
    }
    return {block_reduce(own.amount, Add()), -block_reduce(-own.above, Larger()),
            block_reduce(own.below, Larger())};
}

/* The highest logit, from `low` up, at and above which the tokens come to `amount`. Each halving
 * moves a bound to a logit of the row. */
DEVICE float logit_that_holds(const Weights &w, float low, float amount, bool weighed) {
    for (float high = w.top; low < high;) {
        float middle = low / 2 + high / 2;
        Division division = divide_at(w, middle > low ? middle : high, weighed);
        if (division.amount >= amount)
            low = division.above;
        else
            high = division.below;
    }
    return low;
}

DEVICE float least_kept(const Weights &w, SampleFilter filter) {
    float least = -FLT_MAX;
    if (filter.top_k > 0)
        least = logit_that_holds(w, least, filter.top_k, false);
    if (filter.tail > 0)
        least =
            logit_that_holds(w, least, (1 - filter.tail) * divide_at(w, least, true).amount, true);
    return filter.min_p > 0 ? fmaxf(least, w.top + logf(filter.min_p) / w.scale) : least;
}

/* Each thread has a weight. Gives the thread at which their running sum passes `mass`, and takes
 * the threads before it off the mass. If rounding leaves a crumb, the last with a weight has it. */
DEVICE int thread_at(float weight, double &mass) {
    double *of_warps = (double *)(shared_bytes + REDUCE_BYTES), upto = weight;
    int lane = threadIdx.x % WARP;
    for (int distance = 1; distance < WARP; distance *= 2) {
        double earlier = __shfl_sync(ALL_LANES, upto, max(lane - distance, 0));
        upto += lane >= distance ? earlier : 0;
    }
    if (lane == WARP - 1)
        of_warps[threadIdx.x / WARP] = upto;
    __syncthreads();
    double before = upto - weight;
    for (unsigned warp = 0; warp < threadIdx.x / WARP; warp++)
        before += of_warps[warp];
    bool reached = weight > 0 && fmax(before, 0.0) <= fmax(mass, 0.0);
    int thread = -block_reduce(reached ? -(int)threadIdx.x : 0, Smaller());
    mass -= block_reduce((int)threadIdx.x == thread ? before : 0.0, Add());
    return thread;
}

/* The draw walks the tokens in order. So each thread sums one run of them, and then the block
 * divides the run that holds the draw in the same way, until one token is left. */
static __global__ void __launch_bounds__(SAMPLING_THREADS) sample(IN_PLACE SampleOp op) {
    const Lane *lane = &op.lanes[blockIdx.x];
    follow_previous_kernel();
    if (lane->state != LANE_RUNNING)
        return;
    Weights w = {logits_row(op.logits, blockIdx.x), op.logits.vocabulary, op.scale, -FLT_MAX};
    int best = find_likeliest(w), first = 0, end = w.count;
    int run = CEIL_DIV(w.count, (int)blockDim.x * PACK) * PACK;
    float least = -INFINITY;
    auto sum_own_run = [&] {
        int own = first + threadIdx.x * run;
        return sum_weights(w, least, own, min(own + run, end));
    };
    float2 own = sum_own_run();
    double sum = block_reduce((double)own.x, Add()), mass = sum * lane_uniform(lane);
    float moment = block_reduce(own.y, Add());
    if (!op.greedy && sample_filter_is_on(op.filter) && sum < INFINITY) {
        least = least_kept(w, op.filter);
        own = sum_own_run();
        mass = block_reduce((double)own.x, Add()) * lane_uniform(lane);
    }
    while (!op.greedy) {
        first += thread_at(own.x, mass) * run;
        end = min(first + run, end);
        if (run == 1)
            break;
        run = CEIL_DIV(run, (int)blockDim.x);
        own = sum_own_run();
    }
    int id = op.greedy ? best : first;
    if (threadIdx.x == 0)
        lane_advance(&op, blockIdx.x, {id, w.logprob(id, sum), logf(sum) - moment / (float)sum});
}

void cuda_sample(Stream *stream, const SampleOp *op) {
    Grid grid = grid_of_rows(op->count, op->logits.vocabulary, SAMPLING_THREADS);
    grid.shared += WARP * sizeof(double);
    launch_early(stream, sample, grid, *op);
}
