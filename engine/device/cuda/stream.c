/* Streams, events, copies and graphs. */
#include <stdlib.h>

#include "engine/device/cuda/module.h"

/* What NVIDIA advises for cuBLAS. Our own kernels fit their partial sums into the smaller. */
static size_t workspace_bytes(const CudaDevice *device) {
    return (size_t)(device->capability >= 90 ? 32 : 4) << 20;
}

static void destroy(Stream *base) {
    CudaStream *stream = cuda_stream(base);
    Device *device = &stream->device->base;
    cuda_finish_collectives(stream->device);
    if (stream->handle)
        cuda_note(stream->device, "finishing its work", cudaStreamSynchronize(stream->handle));
    if (stream->recording)
        cudaGraphExecDestroy(stream->recording);
    for (int i = 0; i < EVENT_RING && stream->events[i]; i++)
        cudaEventDestroy(stream->events[i]);
    if (stream->handle)
        cudaStreamDestroy(stream->handle);
    device->release(device, MEMORY_DEVICE, stream->workspace, stream->workspace_bytes);
    device->release(device, MEMORY_DEVICE, stream->panel, PANEL_BYTES);
    free(stream);
}

static Status start(CudaStream *stream, StreamKind kind) {
    CudaDevice *device = stream->device;
    cudaError_t result = cudaStreamCreateWithFlags(&stream->handle, cudaStreamNonBlocking);
    for (int i = 0; i < EVENT_RING && result == cudaSuccess; i++)
        result = cudaEventCreateWithFlags(&stream->events[i], cudaEventDisableTiming);
    if (!cuda_note(device, "creating a stream", result) || kind == STREAM_COPY)
        return cuda_status(device);
    TRY(device->base.allocate(&device->base, MEMORY_DEVICE, PANEL_BYTES, &stream->panel));
    stream->workspace_bytes = workspace_bytes(device);
    return device->base.allocate(&device->base, MEMORY_DEVICE, stream->workspace_bytes,
                                 &stream->workspace);
}

static Status create(Device *device, StreamKind kind, Stream **created) {
    CudaStream *stream;
    TRY(ALLOC(stream, 1));
    stream->base.device = device;
    stream->device = (CudaDevice *)device;
    Status status = start(stream, kind);
    if (status != OK)
        destroy(&stream->base);
    *created = status == OK ? &stream->base : NULL;
    return status;
}

static cudaEvent_t event_at(const CudaStream *stream, Event event) {
    return stream->events[event % EVENT_RING];
}

static Event mark(Stream *base) {
    CudaStream *stream = cuda_stream(base);
    cuda_note(stream->device, "recording an event",
              cudaEventRecord(event_at(stream, ++stream->marked), stream->handle));
    return stream->marked;
}

static void block_until(CudaStream *stream, Event event) {
    CudaDevice *device = stream->device;
    if (event <= stream->reached)
        return;
    double since = 0;
    while (device->watch && cudaEventQuery(event_at(stream, event)) == cudaErrorNotReady)
        device->watch->check(device->watch, &since);
    cuda_note(device, "computing", cudaEventSynchronize(event_at(stream, event)));
    stream->reached = event;
}

static Status wait_for(Stream *base, Event event) {
    block_until(cuda_stream(base), event);
    return cuda_status(cuda_stream(base)->device);
}

void cuda_finish_collectives(CudaDevice *device) {
    Stream *stream = device->watch ? device->watch->stream : NULL;
    if (!stream)
        return;
    device->watch->stream = NULL;
    block_until(cuda_stream(stream), mark(stream));
}

static bool reached(Stream *base, Event event) {
    CudaStream *stream = cuda_stream(base);
    if (event <= stream->reached)
        return true;
    cudaError_t result = cudaEventQuery(event_at(stream, event));
    if (result == cudaErrorNotReady) {
        CudaWatch *watch = stream->device->watch;
        if (watch)
            watch->check(watch, &(double){0});
        return false;
    }
    cuda_note(stream->device, "computing", result);
    stream->reached = event;
    return true;
}

static void follow(Stream *base, Stream *leader, Event event) {
    CudaStream *stream = cuda_stream(base);
    if (event > cuda_stream(leader)->reached)
        cuda_note(stream->device, "ordering its streams",
                  cudaStreamWaitEvent(stream->handle, event_at(cuda_stream(leader), event), 0));
}

static void record_begin(Stream *base) {
    CudaStream *stream = cuda_stream(base);
    cuda_note(stream->device, "capturing a graph",
              cudaStreamBeginCapture(stream->handle, cudaStreamCaptureModeThreadLocal));
}

/* CUDA keeps the earlier recording alive until its replays have run. */
static void record_end(Stream *base) {
    CudaStream *stream = cuda_stream(base);
    cudaGraph_t graph;
    cudaError_t result = cudaStreamEndCapture(stream->handle, &graph);
    if (stream->recording)
        cudaGraphExecDestroy(stream->recording);
    stream->recording = NULL;
    if (!cuda_note(stream->device, "capturing a graph", result))
        return;
    cuda_note(stream->device, "building a graph",
              cudaGraphInstantiateWithFlags(&stream->recording, graph, 0));
    cudaGraphDestroy(graph);
}

static void replay(Stream *base) {
    CudaStream *stream = cuda_stream(base);
    if (stream->recording)
        cuda_note(stream->device, "launching a graph",
                  cudaGraphLaunch(stream->recording, stream->handle));
}

/* CUDA may wait for the stream within the call that queues such a copy. */
static bool is_pageable(const CopyOp *op) {
    struct cudaPointerAttributes host;
    return op->direction != WITHIN_DEVICE &&
           cudaPointerGetAttributes(&host, op->direction == TO_HOST ? op->to : op->from) ==
               cudaSuccess &&
           host.type == cudaMemoryTypeUnregistered;
}

void cuda_copy(Stream *base, const CopyOp *op) {
    static const enum cudaMemcpyKind kinds[] = {[TO_DEVICE] = cudaMemcpyHostToDevice,
                                                [TO_HOST] = cudaMemcpyDeviceToHost,
                                                [WITHIN_DEVICE] = cudaMemcpyDeviceToDevice};
    CudaStream *stream = cuda_stream(base);
    if (op->bytes == 0)
        return;
    if (stream->device->watch && is_pageable(op))
        block_until(stream, mark(base));
    cuda_note(stream->device, "copying",
              cudaMemcpyAsync(op->to, op->from, op->bytes, kinds[op->direction], stream->handle));
}

void cuda_zero(Stream *base, const ZeroOp *op) {
    CudaStream *stream = cuda_stream(base);
    if (op->bytes > 0)
        cuda_note(stream->device, "clearing memory",
                  cudaMemsetAsync(op->data, 0, op->bytes, stream->handle));
}

void cuda_install_streams(Device *device) {
    device->stream_create = create;
    device->stream_destroy = destroy;
    device->stream_mark = mark;
    device->stream_wait = wait_for;
    device->stream_reached = reached;
    device->stream_follow = follow;
    device->record_begin = record_begin;
    device->record_end = record_end;
    device->replay = replay;
}
