/* What the files of the CUDA module share. Host code is C; only kernels and their launches are not.
 */
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "engine/device/cuda/cuda.h"

/* A collective whose peer is lost never ends, nor does the work that follows it. So while a device
 * has a watch, the host polls where it would block. */
typedef struct CudaWatch CudaWatch;
struct CudaWatch {
    /* Called between polls; `since` is zero at a wait's first. To give up, it ends the collectives,
     * fails the device and takes itself off it. */
    void (*check)(CudaWatch *watch, double *since);
    Stream *stream; /* that has the collectives, if any */
};

typedef struct Cudnn Cudnn;

typedef struct {
    Device base;
    CudaKernels kernels;
    int capability; /* such as 80 for sm_80; that of the PTX, on a later card that compiles it */
    int multiprocessors;
    size_t shared_limit; /* the most shared memory that a block can ask for */
    cublasLtHandle_t blas;
    Cudnn *cudnn; /* NULL unless it is in use */
    CudaWatch *watch;
    const char *causes_said[16]; /* formats of cuda_fall_back() */
    char failure[512];           /* the first. Like CUDA's own, it concerns every stream. */
} CudaDevice;

enum { EVENT_RING = 256, PANEL_BYTES = 16 << 20 };

typedef struct {
    Stream base;
    CudaDevice *device;
    cudaStream_t handle;

    /* Event e is events[e % EVENT_RING]. If a later one has taken its place, that is waited for. */
    cudaEvent_t events[EVENT_RING];
    Event marked, reached;

    void *workspace; /* for one op at a time; a copy stream has none */
    size_t workspace_bytes;
    void *panel; /* [PANEL_BYTES] likewise: quantized weights, unpacked for cuBLAS */
    cudaGraphExec_t recording;
} CudaStream;

static inline CudaStream *cuda_stream(Stream *stream) {
    return (CudaStream *)stream;
}

/* Keeps the first failure for the next wait. This and the next serve the NCCL module too. */
static inline void cuda_fail(CudaDevice *device, const char *doing, const char *cause) {
    if (!device->failure[0])
        snprintf(device->failure, sizeof device->failure, "%s: %s", doing, cause);
}

MUST_USE static inline Status cuda_status(const CudaDevice *device) {
    return device->failure[0] ? FAIL(ERR_SYSTEM, "the GPU failed while %s", device->failure) : OK;
}

/* Fails the device unless a call's result is success. True if it is. */
bool cuda_note(CudaDevice *device, const char *doing, cudaError_t result);

/* Counts an op that misses the kernel it should have had, which fails the selftest, and warns once
 * for each format. The text names the op, its shape and the cause. */
PRINTF_LIKE(2) void cuda_fall_back(CudaDevice *device, const char *format, ...);

/* choice.c */
typedef struct {
    struct cudaDeviceProp properties;
    int capability, compiled_for;
} CudaCard;
/* Makes it this thread's card. `index` is as cuda_device_create() takes it. */
MUST_USE Status cuda_choose_card(int index, CudaCard *card);

/* probe.cu: what the current card's code was compiled for, such as 80. Fails if there is none. */
cudaError_t cuda_probe_architecture(int *architecture);

/* stream.c */
void cuda_install_streams(Device *device);
/* Comes before a call that may wait for the whole device, which a watch cannot interrupt. */
void cuda_finish_collectives(CudaDevice *device);

#define X(name, Op) void cuda_##name(Stream *stream, const Op *op);
DEVICE_OPS(X)
#undef X

/* cudnn/plan.c. Under --cuda_kernels auto, a missing cuDNN is no failure. `capability` is the
 * card's own. It adds to the description. */
MUST_USE Status cuda_cudnn_open(CudaDevice *device, int capability);
void cuda_cudnn_close(CudaDevice *device);

/* For the attention that cudnn/attention.c does not give to cuDNN. */
void cuda_own_attention(Stream *stream, const AttentionOp *op);
void cuda_own_attention_backward(Stream *stream, const AttentionBackwardOp *op);

/* For the few products that cuBLAS does not offer. */
void cuda_plain_matmul(Stream *stream, const MatmulOp *op);

/* quantized.cu. Without `row_experts`, all rows are expert 0's. */
void cuda_quantized_rows(Stream *stream, const ExpertProductOp *op, Buf addend);
/* to[rows, width] = from[rows, width], whose rows start `stride` elements apart */
void cuda_dequantize(Stream *stream, Buf to, Buf from, int rows, int width, int stride);

#ifdef __cplusplus
}
#endif
