// ranks RANK RANKS STEPS [ABSENT_FROM]: each step is a kernel of 2 ms, a copy and an all-reduce.
// From step ABSENT_FROM on, this rank waits for a line of input and joins no all-reduce.
// Links: rccl
#include "kernels.h"
#include "media.h"

int main(int argc, char **argv) {
    const int rank = static_cast<int>(number_argument(argc, argv, 1, 0));
    const int ranks = static_cast<int>(number_argument(argc, argv, 2, 1));
    const size_t bytes = 1 << 20;
    const int float32 = 7;
    void *communicator = nullptr;
    void *input = nullptr;
    void *device = nullptr;
    CHECK(hipHostMalloc(&input, bytes));
    model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
    CHECK(hipDeviceSynchronize());
    pause_at("ready");
    CHECK(hipMalloc(&device, 64 * bytes));
    CHECK(ncclCommInitRank(&communicator, ranks, {}, rank));
    for (uint64_t step = 0; step < number_argument(argc, argv, 3, 10); step++) {
        CHECK(hipMemcpyAsync(device, input, bytes, hipMemcpyHostToDevice, nullptr));
        model::gemm<float, 32><<<1, 1>>>(job_of(2000000, 2, nullptr));
        CHECK(hipDeviceSynchronize());
        if (step >= number_argument(argc, argv, 4, UINT64_MAX)) {
            pause_at("absent");
            return 0;
        }
        CHECK(ncclAllReduce(device, device, 1000, float32, 0, communicator, nullptr));
    }
    CHECK(hipSetDevice(99) == hipSuccess);
    pause_at("done");
}
