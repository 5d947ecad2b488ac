#include "engine/device/cpu/cpu.h"

#include <malloc.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/machine.h"
#include "engine/device/cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

const char *const cpu_kernel_names[] = {"auto", "avx512", "avx2", "portable", "reference", NULL};

/* Each replaces the arithmetic ops with one build of vector/. */
void install_avx512(Device *device);
void install_avx2(Device *device);
void install_portable(Device *device);

bool cpu_supports(CpuKernels kernels) {
#ifdef __x86_64__
    if (kernels == KERNELS_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (kernels == KERNELS_AVX2)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return kernels != KERNELS_AVX512 && kernels != KERNELS_AVX2;
}

/* OpenMP's default heeds the affinity mask and OMP_NUM_THREADS, but not a container's quota. */
int cpu_available_threads(void) {
    static int threads;
    if (!threads) {
        int quota = machine_cpu_quota("");
        threads = quota > 0 ? MIN(quota, omp_get_max_threads()) : omp_get_max_threads();
    }
    return threads;
}

void cpu_use_threads(int threads) {
    int available = cpu_available_threads();
    omp_set_num_threads(threads > 0 ? threads : available);
#ifdef __x86_64__
    /* Softmax tails and Adam's second moments reach subnormal numbers, on which some processors are
     * a hundred times slower. These two bits read and write them as zero. */
#pragma omp parallel
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
}

int cpu_threads(void) {
    return omp_get_max_threads();
}

static Status allocate(Device *device UNUSED, MemoryKind kind UNUSED, size_t bytes, void **memory) {
    return memory_map_pages(memory, bytes);
}

static void release(Device *device UNUSED, MemoryKind kind UNUSED, void *memory, size_t bytes) {
    memory_unmap_pages(memory, bytes);
}

static void find_bf16(CpuStream *stream UNUSED) {
#ifdef __x86_64__
    enum { EXTENDED_FEATURES = 7, AMX_BF16 = 1 << 22 }; /* Clang before 19 has no name for it */
    unsigned a, b, c, d;
    stream->has_bf16 = __builtin_cpu_supports("avx512bf16");
    stream->has_amx = __get_cpuid_count(EXTENDED_FEATURES, 0, &a, &b, &c, &d) && d & AMX_BF16;
#endif
}

static void stream_destroy(Stream *base) {
    CpuStream *stream = (CpuStream *)base;
    memory_unmap_pages(stream->workspace, stream->workspace_floats * sizeof(float));
    free(stream);
}

static Status stream_create(Device *device, StreamKind kind UNUSED, Stream **created) {
    CpuStream *stream;
    void *workspace;
    TRY(ALLOC(stream, 1));
    size_t size = MAX(CPU_WORKSPACE_FLOATS, (size_t)cpu_threads() * CPU_THREAD_FLOATS);
    Status status = memory_map_pages(&workspace, size * sizeof(float));
    if (status != OK) {
        free(stream);
        return status;
    }
    *stream = (CpuStream){{device}, .workspace = workspace, .workspace_floats = size};
    find_bf16(stream);
    *created = &stream->base;
    return OK;
}

static Event mark(Stream *stream UNUSED) {
    return 0;
}

static Status wait_for(Stream *stream, Event event UNUSED) {
    const char *failure = ((CpuStream *)stream)->failure;
    return failure ? FAIL(ERR_SYSTEM, "%s", failure) : OK;
}

static bool reached(Stream *stream UNUSED, Event event UNUSED) {
    return true;
}

static void follow(Stream *stream UNUSED, Stream *leader UNUSED, Event event UNUSED) {
}

static void destroy(Device *device) {
    free(device);
}

static void install(CpuKernels kernels, Device *device) {
#define X(name, Op) device->ops.name = reference_##name;
    DEVICE_OPS(X)
#undef X
    if (kernels != KERNELS_REFERENCE)
        install_threaded(device);
#ifdef __x86_64__
    if (kernels == KERNELS_AVX512)
        install_avx512(device);
    if (kernels == KERNELS_AVX2)
        install_avx2(device);
#endif
    if (kernels == KERNELS_PORTABLE)
        install_portable(device);
}

Status cpu_device_create(CpuKernels kernels, Device **created) {
    if (kernels == KERNELS_AUTO)
        for (kernels = KERNELS_AVX512; !cpu_supports(kernels);)
            kernels++;
    if (!cpu_supports(kernels))
        return FAIL(ERR_USAGE, "this processor cannot run --cpu_kernels %s; leave the flag out",
                    cpu_kernel_names[kernels]);
    /* oneDNN allocates its packing buffers in every call. Kept in the heap, they fault in once. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    Device *device;
    TRY(ALLOC(device, 1));
    *device = (Device){.remedy = "--cpu_kernels portable",
                       .shares_host_memory = true,
                       .prefills_from_cache = true,
                       .allocate = allocate,
                       .release = release,
                       .stream_create = stream_create,
                       .stream_destroy = stream_destroy,
                       .stream_mark = mark,
                       .stream_wait = wait_for,
                       .stream_reached = reached,
                       .stream_follow = follow,
                       .destroy = destroy};
    install(kernels, device);
    snprintf(device->description, sizeof device->description, "cpu (%s kernels, threads: %d)",
             cpu_kernel_names[kernels], omp_get_max_threads());
    *created = device;
    return OK;
}
