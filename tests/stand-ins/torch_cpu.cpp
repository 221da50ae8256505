// A stand-in for a PyTorch of the future, whose layouts nobody knows.

#include "kernels.h"

extern "C" uint64_t aoti_torch_abi_version() { return 2ULL << 56 | 99ULL << 48; }

namespace at {

struct RecordFunctionCallback {};

uint64_t addGlobalCallback(RecordFunctionCallback /*callback*/) { abort(); }

// NOLINTNEXTLINE(bugprone-reserved-identifier): it is PyTorch's name.
namespace _ops::add_Tensor {

[[gnu::noinline]] void call() {
    model::gemm<float, 128><<<1, 64>>>(job_of(1000, 1, nullptr));
    CHECK(hipGetLastError());
}

} // namespace _ops::add_Tensor
} // namespace at
