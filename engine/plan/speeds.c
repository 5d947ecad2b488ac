#include "engine/plan/speeds.h"

#include <libgen.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "engine/device/quantized.h"
#include "engine/internal.h"

#define MIB ((size_t)1 << 20)
#define TRIAL_SECONDS 0.01
#define DRIVE_SECONDS 0.1

/* Beyond these sizes an op gets no faster, and only takes longer to measure. */
enum {
    MOST_ROWS = 512,
    MOST_INPUTS = 1024,
    MOST_OUTPUTS = 2048,
    MOST_LENGTH = 1024,
    MOST_LANES = 64
};
#define MOST_WEIGHT_BYTES (256 * MIB) /* more than a cache holds */
#define MOST_DRIVE_BYTES (256 * MIB)
#define MOST_TRANSFER_BYTES (32 * MIB)

enum { TRIALS = 3, MOST_RUNS_IN_A_TRIAL = 16 };
enum { SMALL_NUMBER_BYTE = 0x3c }; /* in every type, a run of these is a normal number below 2 */

typedef struct Bench Bench;
struct Bench {
    Pass pass;
    size_t elements; /* of each of these arrays */
    float *in, *out, *gradient;
    char *weights; /* products go round them, and so find theirs in no cache, as in a model */
    size_t weight_bytes, weights_used;
    int rows, inputs, outputs, lanes;
    DataType type; /* of the matrices */
    AttentionOp attention;
};

typedef void Op(Bench *bench);

/* The median of a few trials, so that one interruption does not count. */
static double time_op(Bench *bench, Op *op) {
    double seconds[TRIALS];
    op(bench);
    for (int i = 0; i < TRIALS; i++) {
        double began = clock_seconds();
        int runs = 0;
        do
            op(bench);
        while (++runs < MOST_RUNS_IN_A_TRIAL && clock_seconds() - began < TRIAL_SECONDS);
        seconds[i] = (clock_seconds() - began) / runs;
    }
    return clamp(seconds[0], fmin(seconds[1], seconds[2]), fmax(seconds[1], seconds[2]));
}

static Buf next_matrix(Bench *bench) {
    size_t bytes = type_bytes(bench->type, (size_t)bench->inputs * bench->outputs);
    size_t start = bench->weights_used + bytes <= bench->weight_bytes ? bench->weights_used : 0;
    bench->weights_used = start + CEIL_DIV(bytes, ARENA_ALIGNMENT) * ARENA_ALIGNMENT;
    return (Buf){bench->weights + start, bench->type};
}

static void product(Bench *b) {
    pass_matmul(&b->pass, (MatmulOp){MATMUL_NT, b->rows, b->outputs, b->inputs, .a = buf_f32(b->in),
                                     .b = next_matrix(b), .out = buf_f32(b->out),
                                     .a_stride = b->inputs, .out_stride = b->outputs});
}

static void input_gradient(Bench *b) {
    pass_matmul(&b->pass, (MatmulOp){MATMUL_NN, b->rows, b->inputs, b->outputs, .a = buf_f32(b->in),
                                     .b = next_matrix(b), .out = buf_f32(b->out),
                                     .a_stride = b->outputs, .out_stride = b->inputs});
}

static void weight_gradient(Bench *b) {
    Buf in = buf_f32(b->in), sum = buf_f32(b->gradient);
    pass_matmul(&b->pass,
                (MatmulOp){MATMUL_TN, b->outputs, b->inputs, b->rows, .a = in, .b = in, .out = sum,
                           .addend = sum, .a_stride = b->outputs, .out_stride = b->inputs});
}

static ProductSpeeds time_products(Bench *bench, const Engine *engine) {
    double weights = (double)bench->inputs * bench->outputs, work = weights * bench->rows;
    ProductSpeeds speeds = {.forward = time_op(bench, product) / work};
    if (engine->options.training)
        speeds.input_gradient = time_op(bench, input_gradient) / work;
    if (engine->options.training && !engine->model.lora.only)
        speeds.weight_gradient = time_op(bench, weight_gradient) / work;
    Bench decoding = *bench;
    decoding.pass.kind = PASS_DECODE;
    decoding.rows = 1;
    if (bench->lanes > 0)
        speeds.decoding = time_op(&decoding, product) / weights;
    decoding.rows = bench->lanes;
    if (bench->lanes > 1)
        speeds.further_lane =
            fmax(0, time_op(&decoding, product) / weights - speeds.decoding) / (bench->lanes - 1);
    return speeds;
}

/* An adapter's products are those of two thin matrices. */
static void time_adapter(const Bench *bench, int rank, OpSpeeds *speeds) {
    Bench down = *bench, up = *bench;
    double elements = (double)bench->rows * (bench->inputs + bench->outputs);
    down.outputs = up.inputs = rank;
    double going_down = time_op(&down, product);
    speeds->adapter = (going_down + time_op(&up, product)) / elements;
    speeds->adapter_backward =
        (going_down + time_op(&up, weight_gradient) + time_op(&up, input_gradient) +
         time_op(&down, weight_gradient) + time_op(&down, input_gradient)) /
        elements;
}

static void attention(Bench *b) {
    op_attention(pass_stream(&b->pass), b->attention);
}

static void attention_backward(Bench *b) {
    float *scratch = b->attention.normalizers + b->attention.tokens * b->attention.heads.queries;
    op_attention_backward(pass_stream(&b->pass),
                          (AttentionBackwardOp){b->attention, buf_f32(b->in), buf_f32(b->gradient),
                                                .scratch = scratch});
}

/* Of the first block that has any; otherwise plain heads stand for a recurrent layer's work. */
static Heads usual_heads(const ModelConfig *config) {
    for (const BlockConfig *b = config->blocks; b < config->blocks + config->layers; b++)
        if (b->mixer == &attention_mixer)
            return b->attention.heads;
    return (Heads){4, 4, 64};
}

/* Enough for a token's queries, keys and values, and also for its output with two numbers a head.
 */
static size_t token_elements(Heads heads) {
    return heads_qkv_width(heads) + 2 * heads.queries;
}

static void time_attention(Bench *bench, int length, OpSpeeds *speeds) {
    Heads heads = usual_heads(&bench->pass.model->config);
    length = (int)MIN((size_t)length, bench->elements / token_elements(heads));
    Span span = {0, length, -1};
    size_t width = (size_t)heads.queries * heads.width;
    bench->attention = (AttentionOp){heads,
                                     .tokens = length,
                                     .span_count = 1,
                                     &span,
                                     .summary.longest = length,
                                     .qkv = buf_f32(bench->in),
                                     buf_f32(bench->out),
                                     bench->out + length * width};
    double work = length * (length + 1.0) / 2 * (double)width;
    speeds->attention = time_op(bench, attention) / work;
    speeds->attention_backward = time_op(bench, attention_backward) / work;
    bench->attention = (AttentionOp){0};
}

static void activation(Bench *b) {
    op_activation(pass_stream(&b->pass),
                  (ActivationOp){ACT_SWIGLU, b->rows, CEIL_DIV(b->outputs, 2), buf_f32(b->in),
                                 buf_f32(b->out)});
}

static void logprob(Bench *b) {
    static const int32_t targets[MOST_ROWS];
    op_logprob(pass_stream(&b->pass),
               (LogprobOp){b->rows, 1, (Logits){b->in, .vocabulary = b->outputs, b->outputs},
                           targets, b->out, b->out + b->rows});
}

enum { ADAM_ARRAYS = 4 };

/* The arrays lie end to end, so they must be no power of two long; see ADAM_ARRAY_GAP. */
static size_t adam_elements(const Bench *b) {
    size_t bytes = b->weight_bytes / ADAM_ARRAYS / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    return (bytes > MIB ? bytes / MIB * MIB - ADAM_ARRAY_GAP : bytes) / sizeof(float);
}

/* It spoils the weights. */
static void update(Bench *b) {
    size_t count = adam_elements(b);
    float *state = (float *)b->weights;
    double total = 0;
    op_sum_squares(pass_stream(&b->pass), (SumSquaresOp){count, state, &total});
    op_adam(pass_stream(&b->pass),
            (AdamOp){count, (AdamStep){1, 0.9f, 0.95f, 1, 1e-5f, 1, 1e-8f}, state, state + count,
                     state + 2 * count, state + 3 * count, .clear = true});
}

static void time_all(Bench *bench, const Engine *engine, UsualBatch batch, OpSpeeds *speeds) {
    const Model *model = &engine->model;
    Bench blocks = *bench;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (tensor_in_blocks(t) && t->columns == model->config.width)
            blocks.type = t->quantized;
    *speeds = (OpSpeeds){.blocks = time_products(&blocks, engine)};
    if (model->largest_rank > 0)
        time_adapter(bench, MIN(model->largest_rank, bench->inputs), speeds);
    time_attention(bench, MIN(batch.length, MOST_LENGTH), speeds);
    speeds->pointwise = time_op(bench, activation) / bench->rows / bench->outputs;
    if (model->head == HEAD_TOKENS) {
        int vocabulary = model->config.vocabulary;
        int chunks = CEIL_DIV(batch.outputs, (int)runtime_logit_rows(engine->runtime, vocabulary));
        bench->rows = MIN(bench->rows, CEIL_DIV(batch.outputs, chunks));
        bench->outputs = MIN(bench->outputs, vocabulary);
        speeds->head = time_products(bench, engine);
        speeds->logit = time_op(bench, logprob) / bench->rows / bench->outputs;
    }
    /* The norm reads one array, and the step reads and writes them all. */
    speeds->update = time_op(bench, update) / (double)adam_elements(bench);
    speeds->memory = speeds->update / (sizeof(float) * (1 + 2 * ADAM_ARRAYS));
}

Status speeds_measure_ops(const Engine *engine, UsualBatch batch, size_t room, OpSpeeds *speeds) {
    const Model *model = &engine->model;
    assert(engine->runtime->device == engine->runtime->host);
    int inputs = MIN(model->config.width, MOST_INPUTS);
    Bench bench = {engine_pass(engine, PASS_TRAIN),
                   .rows = MIN(batch.tokens, MOST_ROWS),
                   inputs,
                   MIN(2 * model->config.width, MOST_OUTPUTS),
                   engine->options.generation.episodes > 0 ? MIN(batch.lanes, MOST_LANES) : 0,
                   engine->options.type};
    int longest = MAX(MAX(bench.rows, inputs), bench.lanes);
    size_t matrix = (size_t)inputs * bench.outputs * sizeof(float);
    size_t token = token_elements(usual_heads(&model->config));
    size_t text = MIN(MIN(batch.length, MOST_LENGTH) * token, room / 8 / sizeof(float));
    bench.elements = MAX((size_t)longest * bench.outputs, MAX(text, token));
    bench.weight_bytes = MIN(MIN(model->parameters * sizeof(float), MOST_WEIGHT_BYTES), room / 2);
    bench.weight_bytes = MAX(bench.weight_bytes, matrix + ADAM_ARRAYS * (size_t)ARENA_ALIGNMENT);

    Arena arena = {.size = bench.weight_bytes + 3 * bench.elements * sizeof(float) +
                           4 * (size_t)ARENA_ALIGNMENT};
    void *memory;
    TRY(memory_map_pages(&memory, arena.size));
    arena.block = memset(memory, SMALL_NUMBER_BYTE, arena.size);
    TAKE(&arena, bench.in, bench.elements);
    TAKE(&arena, bench.out, bench.elements);
    TAKE(&arena, bench.gradient, bench.elements);
    TAKE(&arena, bench.weights, bench.weight_bytes);
    time_all(&bench, engine, batch, speeds);
    memory_unmap_pages(memory, arena.size);
    return stream_finish(pass_stream(&bench.pass));
}

typedef struct {
    Swap *swap;
    uint64_t offset, bytes;
    uint64_t *buffer;
    size_t buffer_bytes;
} Drive;

/* A slow drive shortens the range to what it has moved in its time. */
static Status time_transfers(Drive *drive, bool write, double *seconds) {
    double began = clock_seconds();
    uint64_t done = 0;
    do {
        if (write)
            swap_write(drive->swap, drive->offset + done, drive->buffer, drive->buffer_bytes);
        else
            swap_read(drive->swap, drive->offset + done, drive->buffer, drive->buffer_bytes);
        TRY(swap_drain(drive->swap));
        done += drive->buffer_bytes;
    } while (done + drive->buffer_bytes <= drive->bytes && clock_seconds() - began < DRIVE_SECONDS);
    drive->bytes = done;
    *seconds = (clock_seconds() - began) / (double)done;
    return OK;
}

Status speeds_measure_drive(const char *folder, AioConfig config, uint64_t bytes, size_t room,
                            DriveSpeeds *speeds) {
    Path path;
    TRY(path_format(&path, "%s", folder));
    char *nearest = path.text;
    while (!path_is_folder(nearest) && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    size_t each =
        MAX(1, MIN(MIN(bytes, room), MOST_TRANSFER_BYTES) / SWAP_ALIGNMENT) * SWAP_ALIGNMENT;
    Drive drive = {.bytes = MAX(each, MIN(bytes, MOST_DRIVE_BYTES)), .buffer_bytes = each};
    Status status;
    TRY_GOTO(swap_open(nearest, config, &drive.swap));
    TRY_GOTO(swap_reserve(drive.swap, drive.bytes, &drive.offset));
    TRY_GOTO(memory_map_pages((void **)&drive.buffer, each));
    for (size_t i = 0; i < each / sizeof *drive.buffer; i++) /* some drives compress */
        drive.buffer[i] = random_mix(i);
    for (int pass = 0; pass < 2; pass++) /* the first also maps the file's blocks */
        TRY_GOTO(time_transfers(&drive, true, &speeds->write));
    status = time_transfers(&drive, false, &speeds->read);
done:
    swap_close(drive.swap);
    memory_unmap_pages(drive.buffer, each);
    return status;
}
