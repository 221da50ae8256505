// Kernels that last as long as their job says, and add its tag to a total.
#pragma once

#include "job.h"
#include "workload.h"

#include <hip/hip_runtime.h>

// Newer GPUs lack the instruction, and older compilers lack the function that knows what they have.
__device__ inline uint64_t wall_clock_ticks() {
#if HIP_VERSION_MAJOR >= 6
    return wall_clock64();
#else
    return __builtin_amdgcn_s_memrealtime();
#endif
}

__device__ inline void run(const job &work) {
    if (threadIdx.x + threadIdx.y + blockIdx.x + blockIdx.y + blockIdx.z != 0) {
        return;
    }
    if (work.duration_ns == JOB_UNTIL_RELEASED) {
        volatile uint64_t *state = work.total;
        for (*state = JOB_BEGUN; *state != JOB_RELEASED;) {
        }
        return;
    }
    const uint64_t ns_per_tick = 10;
    const uint64_t start = wall_clock_ticks();
    while ((wall_clock_ticks() - start) * ns_per_tick < work.duration_ns) {
    }
    if (work.total != nullptr) {
        atomicAdd(reinterpret_cast<unsigned long long *>(work.total), work.tag);
    }
}

namespace model {

template <typename Element, int Tile> __global__ void gemm(job work) { run(work); }

static __global__ void softmax(job work, float /*scale*/) { run(work); }

} // namespace model

inline job job_of(uint64_t duration_ns, uint64_t tag, uint64_t *total) {
    return {JOB_MAGIC, duration_ns, tag, total};
}

// A zeroed counter that both the host and kernels can reach.
inline uint64_t *new_total() {
    uint64_t *total = nullptr;
    CHECK(hipHostMalloc(reinterpret_cast<void **>(&total), sizeof *total));
    *total = 0;
    return total;
}
