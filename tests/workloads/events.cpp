// Times kernels with HIP's own events, lets two overlap, and runs one that needs scratch memory.
#include "kernels.h"

#include <hip/hip_ext.h>

__global__ void spills(job work, int index) {
    volatile int table[2048];
    table[index] = index;
    table[0] = table[index / 2];
    run(work);
}

int main() {
    hipEvent_t start = nullptr;
    hipEvent_t stop = nullptr;
    CHECK(hipEventCreate(&start));
    CHECK(hipEventCreate(&stop));
    for (uint32_t i = 1; i <= 100; i++) {
        hipExtLaunchKernelGGL(model::softmax, dim3(i), dim3(1), 0, nullptr, start, stop, 0,
                              job_of(1000000, i, nullptr), 1.0F);
        CHECK(hipEventSynchronize(stop));
        float milliseconds = 0;
        CHECK(hipEventElapsedTime(&milliseconds, start, stop));
        CHECK(milliseconds < 0.99F || milliseconds > 1000);
    }
    for (uint32_t i = 1; i <= 2; i++) {
        hipExtLaunchKernelGGL((model::gemm<float, 16>), dim3(i), dim3(1), 0, nullptr, nullptr,
                              nullptr, hipExtAnyOrderLaunch,
                              job_of(200000000 / i, 200 + i, nullptr));
    }
    spills<<<1, 64>>>(job_of(1000, 300, nullptr), 5);
    CHECK(hipDeviceSynchronize());
    void *block = nullptr;
    CHECK(hipMalloc(&block, 64 << 20));
    CHECK(hipFree(block));
    puts("timed");
}
