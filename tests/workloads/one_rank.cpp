// Reduces 1,000 floats over a communicator of one rank. The real RCCL does that with a copy.
// Links: rccl
#include "kernels.h"
#include "media.h"

int main() {
    const int float32 = 7;
    void *input = nullptr;
    void *output = nullptr;
    void *communicator = nullptr;
    unique_id id{};
    CHECK(hipMalloc(&input, 4000));
    CHECK(hipMalloc(&output, 4000));
    CHECK(ncclGetUniqueId(&id));
    CHECK(ncclCommInitRank(&communicator, 1, id, 0));
    CHECK(ncclAllReduce(input, output, 1000, float32, 0, communicator, nullptr));
    CHECK(hipDeviceSynchronize());
    printf("%p\n", communicator);
}
