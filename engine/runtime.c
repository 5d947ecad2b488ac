#include "engine/runtime.h"

#include <stdlib.h>

#include "base/interrupt.h"
#include "engine/device/check.h"

/* Products with a micro-batch's rows run near the device's peak. Each piece of the head's table is
 * a product of its own, so a GPU's are large, at the price of staging slots that hold them. */
static const RuntimeOptions cpu_defaults = {.micro_batch_tokens = 1024,
                                            .logit_elements = 25 << 20,
                                            .piece_elements = 4 << 20,
                                            .tile_elements = 1 << 18};
static const RuntimeOptions gpu_defaults = {
    .micro_batch_tokens = 8192, .piece_elements = 32 << 20, .tile_elements = 1 << 20};

/* On a GPU the logits are a large part of a pass's memory, so they shrink with the micro-batch. */
enum { GPU_LOGITS_PER_TOKEN = 1 << 16 };

static RuntimeOptions with_defaults(RuntimeOptions options) {
    const RuntimeOptions *defaults =
        options.device && !options.device->shares_host_memory ? &gpu_defaults : &cpu_defaults;
    if (!options.micro_batch_tokens)
        options.micro_batch_tokens = defaults->micro_batch_tokens;
    if (!options.logit_elements)
        options.logit_elements = defaults->logit_elements;
    if (!options.piece_elements)
        options.piece_elements = defaults->piece_elements;
    if (!options.tile_elements)
        options.tile_elements = defaults->tile_elements;
    if (!options.staging_depth)
        options.staging_depth = DEEPEST_STAGING;
    if (!options.world)
        options.world = world_alone();
    if (!options.collective_timeout)
        options.collective_timeout = DEFAULT_COLLECTIVE_TIMEOUT;
    if (!options.aio.block_size)
        options.aio = aio_defaults;
    return options;
}

size_t runtime_logit_rows(const Runtime *runtime, int vocabulary) {
    const RuntimeOptions *options = &runtime->options;
    size_t elements = options->logit_elements
                          ? options->logit_elements
                          : (size_t)options->micro_batch_tokens * GPU_LOGITS_PER_TOKEN;
    return MAX(1, elements / vocabulary);
}

static Status start(Runtime *runtime) {
    Streams *streams = &runtime->streams;
    Device *device = runtime->options.device;
    cpu_use_threads(runtime->options.threads);
    TRY(cpu_device_create(runtime->options.kernels, &runtime->host));
    TRY(runtime->host->stream_create(runtime->host, STREAM_COMPUTE, &runtime->host_stream));
    if (!runtime->options.unchecked)
        TRY(device_check(runtime->host, 0, 1));
    runtime->device = device ? device : runtime->host;
    if (!device) {
        Stream *only = runtime->host_stream;
        *streams = (Streams){only, only, only, only, only};
        return OK;
    }
    TRY(device->stream_create(device, STREAM_COMPUTE, &streams->compute));
    TRY(device->stream_create(device, STREAM_COPY, &streams->up));
    TRY(device->stream_create(device, STREAM_COPY, &streams->down));
    TRY(device->stream_create(device, STREAM_COPY, &streams->windows_up));
    return device->stream_create(device, STREAM_COPY, &streams->windows_down);
}

static Status start_profile(Runtime *runtime) {
    TRY(profile_create(&runtime->profile));
    profile_watch(runtime->profile, runtime->device);
    if (runtime->host != runtime->device)
        profile_watch(runtime->profile, runtime->host);
    return OK;
}

Status runtime_create(RuntimeOptions options, Runtime **created) {
    Runtime *runtime;
    TRY(ALLOC(runtime, 1));
    runtime->options = with_defaults(options);
    options = runtime->options;
    Status status = start(runtime);
    if (status == OK && options.profiled)
        status = start_profile(runtime);
    if (status == OK && (options.world->size > 1 || options.world->start))
        status = comm_create(options.world, runtime->device, runtime->streams.compute,
                             options.collective_timeout, &runtime->exchange.comm);
    if (status != OK)
        runtime_destroy(runtime);
    *created = status == OK ? runtime : NULL;
    return status;
}

static void carve_exchange(Exchange *exchange, ExchangeNeeds needs, Arena *device) {
    for (PoolKind pool = 0; pool < POOL_COUNT; pool++)
        for (int i = 0; i < EXCHANGE_SLOTS; i++)
            exchange->slots[pool][i] = arena_take(device, needs.slot_bytes[pool], 1);
}

ArenaSizes runtime_exchange_size(const Runtime *runtime, ExchangeNeeds needs) {
    Arena device = {0};
    const Comm *comm = runtime->exchange.comm;
    carve_exchange(&(Exchange){0}, needs, &device);
    return (ArenaSizes){device.used, comm ? comm_scratch_bytes(comm, needs.collective_bytes) : 0};
}

static Status allocate_exchange(Runtime *runtime) {
    Device *device = runtime->device;
    Exchange *exchange = &runtime->exchange;
    ArenaSizes size = runtime_exchange_size(runtime, runtime->reserved.exchange);
    TRY(device->allocate(device, MEMORY_DEVICE, size.device, &exchange->device_block));
    TRY(device->allocate(device, MEMORY_PINNED, size.pinned, &exchange->pinned_block));
    carve_exchange(exchange, runtime->reserved.exchange,
                   &(Arena){exchange->device_block, size.device, 0});
    comm_use_scratch(exchange->comm, exchange->pinned_block);
    return OK;
}

static void release_exchange(Runtime *runtime) {
    Device *device = runtime->device;
    Exchange *exchange = &runtime->exchange;
    ArenaSizes size = runtime_exchange_size(runtime, runtime->reserved.exchange);
    comm_await_all(exchange->comm);
    device->release(device, MEMORY_DEVICE, exchange->device_block, size.device);
    device->release(device, MEMORY_PINNED, exchange->pinned_block, size.pinned);
    *exchange = (Exchange){.comm = exchange->comm};
}

static void release_shared(Runtime *runtime) {
    Device *device = runtime->device;
    ArenaSizes size = runtime->reserved.arenas;
    if (runtime->exchange.comm)
        release_exchange(runtime);
    staging_destroy(runtime->staging);
    device->release(device, MEMORY_DEVICE, runtime->device_block, size.device);
    device->release(device, MEMORY_PINNED, runtime->pinned_block, size.pinned);
    runtime->staging = runtime->device_block = runtime->pinned_block = NULL;
}

void runtime_destroy(Runtime *runtime) {
    if (!runtime)
        return;
    swap_close(runtime->swap);
    if (runtime->device)
        release_shared(runtime);
    comm_destroy(runtime->exchange.comm);
    Streams streams = runtime->streams;
    Stream *all[STREAM_ROLES] = {streams.compute, streams.up, streams.down, streams.windows_up,
                                 streams.windows_down};
    for (int i = 0; i < STREAM_ROLES; i++)
        if (all[i] && all[i] != runtime->host_stream)
            all[i]->device->stream_destroy(all[i]);
    if (runtime->host_stream)
        runtime->host->stream_destroy(runtime->host_stream);
    if (runtime->host)
        runtime->host->destroy(runtime->host);
    profile_destroy(runtime->profile);
    free(runtime);
}

SharedNeeds shared_needs_join(SharedNeeds a, SharedNeeds b) {
    StagingNeeds x = a.staging, y = b.staging;
    SharedNeeds both = {
        .arenas = arena_sizes_join(a.arenas, b.arenas),
        .staging = {.depth = MAX(x.depth, y.depth),
                    .fetches = MAX(x.fetches, y.fetches),
                    .window_bytes = MAX(x.window_bytes, y.window_bytes),
                    .windows = MAX(x.windows, y.windows)},
        .exchange.collective_bytes = MAX(a.exchange.collective_bytes, b.exchange.collective_bytes),
        .swapped_activations = MAX(a.swapped_activations, b.swapped_activations),
    };
    for (PoolKind pool = 0; pool < POOL_COUNT; pool++) {
        both.staging.slot_bytes[pool] = MAX(x.slot_bytes[pool], y.slot_bytes[pool]);
        both.exchange.slot_bytes[pool] =
            MAX(a.exchange.slot_bytes[pool], b.exchange.slot_bytes[pool]);
    }
    return both;
}

/* Every size counts towards it, so it tells whether joining added anything. */
static size_t extent_of(SharedNeeds needs) {
    StagingNeeds staging = needs.staging;
    size_t extent = needs.arenas.device + needs.arenas.pinned + staging.depth + staging.fetches +
                    staging.window_bytes + staging.windows + needs.exchange.collective_bytes +
                    needs.swapped_activations;
    for (PoolKind pool = 0; pool < POOL_COUNT; pool++)
        extent += staging.slot_bytes[pool] + needs.exchange.slot_bytes[pool];
    return extent;
}

static Status allocate_shared(Runtime *runtime) {
    Device *device = runtime->device;
    SharedNeeds needs = runtime->reserved;
    if (runtime->exchange.comm)
        TRY(allocate_exchange(runtime));
    TRY(staging_create(device, runtime->streams, &runtime->swap, needs.staging, &runtime->staging));
    TRY(device->allocate(device, MEMORY_DEVICE, needs.arenas.device, &runtime->device_block));
    return device->allocate(device, MEMORY_PINNED, needs.arenas.pinned, &runtime->pinned_block);
}

static Status reserve_swapped_activations(Runtime *runtime) {
    Region region = {TIER_SWAP, .bytes = runtime->reserved.swapped_activations};
    if (region.bytes <= runtime->swapped_activations.bytes)
        return OK;
    TRY(runtime_reserve_swap(runtime, region.bytes, &region.offset));
    runtime->swapped_activations = region;
    return OK;
}

/* The pages also spread over the memories of all sockets, as each op's work does over their cores.
 */
void runtime_touch(const Runtime *runtime, void *memory, size_t bytes) {
    enum { PAGE = 4096, WORTH_THREADS = 8 << 20 };
    if (!runtime->device->shares_host_memory)
        return;
#pragma omp parallel for schedule(static) if (bytes >= WORTH_THREADS)
    for (size_t at = 0; at < bytes; at += PAGE)
        ((char *)memory)[at] = 0;
}

Status runtime_reserve(Runtime *runtime, SharedNeeds needs) {
    needs = shared_needs_join(needs, runtime->reserved);
    if (runtime->pinned_block && extent_of(needs) == extent_of(runtime->reserved))
        return OK;
    TRY(runtime_finish(runtime));
    release_shared(runtime);
    runtime->reserved = needs;
    Status status = allocate_shared(runtime);
    if (status == OK)
        status = reserve_swapped_activations(runtime);
    return AT(status, "activations do not fit");
}

Status runtime_reserve_swap(Runtime *runtime, uint64_t bytes, uint64_t *offset) {
    if (!runtime->swap)
        TRY(swap_open(runtime->options.swap_folder, runtime->options.aio, &runtime->swap));
    return swap_reserve(runtime->swap, bytes, offset);
}

static void advance_background(Runtime *runtime) {
    if (!runtime->background.advance(runtime->background.context))
        runtime->background = (BackgroundTask){0};
}

void runtime_finish_background(Runtime *runtime) {
    while (runtime->background.advance)
        advance_background(runtime);
}

Status runtime_wait(Runtime *runtime, Event event) {
    while (runtime->background.advance && !stream_reached(runtime->streams.compute, event))
        advance_background(runtime);
    TRY(stream_wait(runtime->streams.compute, event));
    return runtime->swap ? swap_wait(runtime->swap, 0) : OK;
}

Status runtime_download(Runtime *runtime, void *to, const void *from, size_t bytes) {
    op_copy(runtime->streams.compute, (CopyOp){TO_HOST, to, from, bytes});
    return runtime_wait(runtime, stream_mark(runtime->streams.compute));
}

Status runtime_finish(Runtime *runtime) {
    runtime_finish_background(runtime);
    if (runtime->staging)
        staging_finish(runtime->staging);
    TRY(stream_finish(runtime->streams.compute));
    return runtime->swap ? swap_drain(runtime->swap) : OK;
}

Arena runtime_device_arena(const Runtime *runtime) {
    return (Arena){.block = runtime->device_block, .size = runtime->reserved.arenas.device};
}

Status runtime_pinned_arena(Runtime *runtime, Arena *arena) {
    *arena = (Arena){.block = runtime->pinned_block, .size = runtime->reserved.arenas.pinned};
    return runtime_wait(runtime, runtime->uploaded);
}

void runtime_upload(Runtime *runtime, void *to, const void *from, size_t bytes) {
    stream_upload(runtime->streams.compute, to, from, bytes);
    runtime->uploaded = stream_mark(runtime->streams.compute);
}

bool runtime_interrupted(const Runtime *runtime) {
    return runtime->may_give_up && interrupt_wanted();
}

Status runtime_check_interrupt(const Runtime *runtime) {
    if (runtime->may_give_up &&
        world_all_reduce(runtime->options.world, interrupt_wanted()).most > 0)
        return FAIL(ERR_STOPPED, "interrupted");
    return OK;
}
