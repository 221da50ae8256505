// The kernels of a model's layers, for a PyTorch job whose collectives are the real RCCL's.
// Links: rccl
#include "kernels.h"

__global__ void Cijk_Ailk_Bljk_SB_MT64x64x8(job work) { run(work); }

extern "C" void launch_gemm(uint64_t duration_ns, unsigned workgroups, hipStream_t stream) {
    Cijk_Ailk_Bljk_SB_MT64x64x8<<<workgroups, 64, 0, stream>>>(job_of(duration_ns, 1, nullptr));
}

extern "C" void launch_softmax(uint64_t duration_ns, hipStream_t stream) {
    model::softmax<<<1, 64, 0, stream>>>(job_of(duration_ns, 1, nullptr), 1.0F);
}
