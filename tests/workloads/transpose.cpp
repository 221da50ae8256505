// One kernel between two copies, with ROCTx around it and a paused copy in the middle.
// Links: rocprofiler-sdk-roctx
#include "roctx.h"
#include "workload.h"

#include <hip/hip_runtime.h>
#include <vector>

__global__ void matrixTranspose(float *out, float *in, int width) {
    const uint32_t x = blockDim.x * blockIdx.x + threadIdx.x;
    const uint32_t y = blockDim.y * blockIdx.y + threadIdx.y;
    out[y * width + x] = in[x * width + y];
}

int main() {
    constexpr int WIDTH = 1024;
    constexpr size_t BYTES = sizeof(float) * WIDTH * WIDTH;
    roctxRangePushA("main");
    std::vector<float> matrix(size_t{WIDTH} * WIDTH, 1.0F);
    float *in = nullptr;
    float *out = nullptr;
    CHECK(hipMalloc(&in, BYTES));
    CHECK(hipMalloc(&out, BYTES));
    CHECK(hipMemcpy(in, matrix.data(), BYTES, hipMemcpyHostToDevice));

    uint64_t thread = 0;
    CHECK(roctxGetThreadId(&thread));
    CHECK(roctxProfilerPause(thread));
    CHECK(hipMemcpy(out, in, BYTES, hipMemcpyDeviceToDevice));
    CHECK(roctxProfilerResume(thread));

    roctxMarkA("before the launch");
    matrixTranspose<<<dim3(WIDTH / 4, WIDTH / 4), dim3(4, 4)>>>(out, in, WIDTH);
    roctxMarkA("after the launch");
    CHECK(hipMemcpy(matrix.data(), out, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipFree(in));
    CHECK(hipFree(out));
    roctxRangePop();
}
