/* Offloading on emulated CUDA hides its copies behind the kernels, and each direction behind the
 * other. Nothing is timed. Every stream and the host get a simulated clock, which work advances by
 * its size, and which a wait brings up to the clock that it waits for. So the last clock tells how
 * long a card would take that overlaps all that the order of the work allows. */
#include <stdio.h>

#include "actor/actor.h"
#include "tests/engine/device/cuda/emulated.h"

enum { LAYERS = 24, WIDTH = 32, TOKENS = 8, BULK_BYTES = 4096, STREAMS = 8, EVENTS = 1024 };

typedef enum { UPLOADS, DOWNLOADS, KERNELS, CPU_ADAM, RESOURCES } Resource;

typedef struct {
    const Stream *stream;
    double now, marks[EVENTS];
} Clock;

/* The unit of time is a byte on the bus. */
static struct {
    Device real;
    void (*adam)(Stream *, const AdamOp *);
    const Stream *compute;
    Clock clocks[STREAMS];
    double host, busy[RESOURCES];
} card;

static Clock *clock_of(const Stream *stream) {
    Clock *clock = card.clocks;
    while (clock->stream && clock->stream != stream)
        assert_true(++clock < card.clocks + STREAMS);
    clock->stream = stream;
    clock->now = fmax(clock->now, card.host); /* nothing starts before it is queued */
    return clock;
}

static void occupy(const Stream *stream, Resource resource, double time) {
    clock_of(stream)->now += time;
    card.busy[resource] += time;
}

static void copy(Stream *stream, const CopyOp *op) {
    if (op->direction != WITHIN_DEVICE && op->bytes >= BULK_BYTES) {
        assert_ptr_not_equal(stream, card.compute);
        occupy(stream, op->direction == TO_DEVICE ? UPLOADS : DOWNLOADS, op->bytes);
    }
    card.real.ops.copy(stream, op);
}

/* A layer's forward pass takes as long as its weights do to arrive in bf16. */
static void matmul(Stream *stream, const MatmulOp *op) {
    occupy(stream, KERNELS, 2.0 * op->m * op->n * op->k / TOKENS);
    card.real.ops.matmul(stream, op);
}

/* As long as its gradients do. */
static void cpu_adam(Stream *stream, const AdamOp *op) {
    card.host += sizeof(float) * op->count;
    card.busy[CPU_ADAM] += sizeof(float) * op->count;
    card.adam(stream, op);
}

static Event mark(Stream *stream) {
    Event event = card.real.stream_mark(stream);
    Clock *clock = clock_of(stream);
    clock->marks[event % EVENTS] = clock->now;
    return event;
}

static double time_of(const Stream *stream, Event event) {
    return event ? clock_of(stream)->marks[event % EVENTS] : 0;
}

static void follow(Stream *stream, Stream *leader, Event event) {
    Clock *clock = clock_of(stream);
    clock->now = fmax(clock->now, time_of(leader, event));
    card.real.stream_follow(stream, leader, event);
}

static Status wait_for(Stream *stream, Event event) {
    card.host = fmax(card.host, time_of(stream, event));
    return card.real.stream_wait(stream, event);
}

static bool reached(Stream *stream, Event event) {
    return time_of(stream, event) <= card.host && wait_for(stream, event) == OK;
}

static void start_clocks(Runtime *runtime) {
    Device *device = runtime->device;
    assert_ok(runtime_finish(runtime));
    memset(&card, 0, sizeof card);
    card.real = *device;
    card.adam = runtime->host->ops.adam;
    card.compute = runtime->streams.compute;
    runtime->host->ops.adam = cpu_adam;
    device->ops.copy = copy;
    device->ops.matmul = matmul;
    device->stream_mark = mark;
    device->stream_follow = follow;
    device->stream_wait = wait_for;
    device->stream_reached = reached;
}

typedef enum { EVALUATION, TRAINING, UPDATE } Work;

/* Of the work, as a multiple of the time of the busiest resource. `hidden` is one that must have
 * had a third as much to do at least. */
static double duration(Work work, Placement placement, Resource hidden) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){.piece_elements = 128 * WIDTH});
    char config[256];
    snprintf(config, sizeof config,
             "{\"model_type\": \"opt\", \"vocab_size\": 512, \"hidden_size\": %d, \"ffn_dim\": %d, "
             "\"num_hidden_layers\": %d, \"num_attention_heads\": 1, "
             "\"max_position_embeddings\": 64}",
             WIDTH, 4 * WIDTH, LAYERS);
    scratch_file("deep/config.json", config);
    /* A held table would leave the head's products no copy to run beside. */
    Training training = training_at(1e-3);
    Engine *engine = open_engine(
        runtime, (EngineOptions){.folder = scratch_path("deep"),
                                 .type = TYPE_BF16,
                                 .initialisation.random_init = true,
                                 .temperature = 1,
                                 .training = work == EVALUATION ? NULL : &training,
                                 .memory = {.placement = placement, .layer_major.rereads = true}});
    int32_t ids[TOKENS + 1];
    random_ids(ids, TOKENS + 1, 0);
    Sequences text = {&(Sequence){ids, .length = TOKENS}, 1};
    if (work == UPDATE)
        assert_ok(actor_train_sft(engine, text, 1, &(double){0}));

    start_clocks(runtime);
    if (work == EVALUATION)
        evaluate_outputs(engine, text, (float[TOKENS]){0});
    else if (work == TRAINING)
        assert_ok(actor_train_sft(engine, text, 1, &(double){0}));
    else
        apply_update(engine);
    assert_ok(runtime_finish(runtime));
    double busiest = 0, ended = card.host;
    for (Resource resource = 0; resource < RESOURCES; resource++)
        busiest = fmax(busiest, card.busy[resource]);
    assert_below(busiest / 3, card.busy[hidden]);
    assert_int_equal(emulator->counters.pageable_copies, 0);
    engine_destroy(engine);
    close_runtime(runtime);
    print_message("%.3f times the busiest\n", ended / busiest);
    return ended / busiest;
}

/* The first copies and the last have nothing to hide behind. Each test allows for so many layers'
 * worth of them; one wait too many in each layer costs more. */
static double bound(double layers) {
    return 1 + layers / LAYERS;
}

TEST(weights_arrive_while_the_kernels_run) {
    assert_below(duration(EVALUATION, (Placement){.weights = TIER_HOST}, KERNELS), bound(2));
}

/* At the end, the tied table's gradient comes back to be added to, and leaves again. */
TEST(gradients_leave_while_the_kernels_run_and_weights_arrive) {
    Placement placement = {.weights = TIER_HOST, .optimizer = TIER_HOST};
    assert_below(duration(TRAINING, placement, DOWNLOADS), bound(5));
}

TEST(cpu_adam_s_gradients_and_results_cross_the_bus_at_once_while_it_runs) {
    Placement placement = {.optimizer = TIER_HOST, .gradients_stay = true};
    assert_below(duration(UPDATE, placement, UPLOADS), bound(2));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_arrive_while_the_kernels_run),
        cmocka_unit_test(gradients_leave_while_the_kernels_run_and_weights_arrive),
        cmocka_unit_test(cpu_adam_s_gradients_and_results_cross_the_bus_at_once_while_it_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
