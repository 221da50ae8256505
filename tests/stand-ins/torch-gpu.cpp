// The half of the stand-in for PyTorch's device layer that calls HIP and rocBLAS, on one stream.
// Only the simulated device can run it, since its matrices have no memory.

#include "kernels.h"
#include "torch_gpu.h"

#include <optional>

extern "C" {
int rocblas_create_handle(void **handle);
int rocblas_set_stream(void *handle, hipStream_t stream);
int rocblas_sgemm_strided_batched(void *handle, int transA, int transB, int m, int n, int k,
                                  const float *alpha, const float *a, int lda, int64_t stride_a,
                                  const float *b, int ldb, int64_t stride_b, const float *beta,
                                  float *c, int ldc, int64_t stride_c, int batch_count);
}

namespace at::native {
__global__ void vectorized_elementwise_kernel(job work) { run(work); }
__global__ void reduce_kernel(job work) { run(work); }
} // namespace at::native
__global__ void attn_fwd(job work) { run(work); }

namespace {

constexpr int NOT_TRANSPOSED = 111;
constexpr uint64_t SHORTEST_KERNEL_NS = 2000;
constexpr unsigned WORKGROUP = 256;

struct Gpu {
    hipStream_t stream = nullptr;
    void *blas = nullptr;
    float *memory = nullptr;

    Gpu() {
        CHECK(hipStreamCreate(&stream));
        CHECK(rocblas_create_handle(&blas));
        CHECK(rocblas_set_stream(blas, stream));
        CHECK(hipMalloc(reinterpret_cast<void **>(&memory), 4096));
    }
};

Gpu &gpu() {
    static Gpu only;
    return only;
}

std::optional<job> next_kernel;

} // namespace

void gpu_launch(Kernel kernel, uint64_t elements, uint64_t tag) {
    job work = next_kernel.value_or(job_of(SHORTEST_KERNEL_NS + elements / 100, tag, nullptr));
    next_kernel.reset();
    void (*const functions[])(job) = {at::native::vectorized_elementwise_kernel,
                                      at::native::reduce_kernel, attn_fwd};
    void *arguments[] = {&work};
    const dim3 grid(elements / WORKGROUP + 1);
    CHECK(hipLaunchKernel(reinterpret_cast<void *>(functions[static_cast<int>(kernel)]), grid,
                          dim3(WORKGROUP), arguments, 0, gpu().stream));
}

// PyTorch's matrices lie by rows and rocBLAS's by columns, so M and N change places.
void gpu_multiply(int batch, int m, int n, int k) {
    const float one = 1;
    float *memory = gpu().memory;
    CHECK(rocblas_sgemm_strided_batched(gpu().blas, NOT_TRANSPOSED, NOT_TRANSPOSED, n, m, k, &one,
                                        memory, n, int64_t{n} * k, memory, k, int64_t{k} * m, &one,
                                        memory, n, int64_t{n} * m, batch));
}

void gpu_read_scalar() {
    hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
    CHECK(hipStreamIsCapturing(gpu().stream, &capture));
    if (capture == hipStreamCaptureStatusNone) {
        CHECK(hipStreamSynchronize(gpu().stream));
    }
}

bool gpu_reserve(uint64_t bytes) {
    void *segment = nullptr;
    return hipMalloc(&segment, bytes) == hipSuccess;
}

void gpu_synchronize() { CHECK(hipStreamSynchronize(gpu().stream)); }

void gpu_begin_capture() {
    CHECK(hipStreamBeginCapture(gpu().stream, hipStreamCaptureModeRelaxed));
}

void *gpu_end_capture() {
    hipGraph_t graph = nullptr;
    hipGraphExec_t executable = nullptr;
    CHECK(hipStreamEndCapture(gpu().stream, &graph));
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    CHECK(hipGraphDestroy(graph));
    return executable;
}

void gpu_replay(void *graph) {
    CHECK(hipGraphLaunch(static_cast<hipGraphExec_t>(graph), gpu().stream));
}

void gpu_change_next_kernel(uint64_t duration_ns, uint64_t *address) {
    next_kernel = job_of(duration_ns, 1, address);
}
