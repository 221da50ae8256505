// ranks RANK RANKS STEPS [ABSENT_FROM]: each step is a kernel of 2 ms, a copy and an all-reduce.
// From step ABSENT_FROM on, this rank waits for a line of input and joins no all-reduce.
// Links: rccl
#include "kernels.h"
#include "media.h"

#include <sys/epoll.h>

// Unlike most ways to wait, this one fails if the thread is stopped and continued.
static int stay_away() {
    epoll_event input{EPOLLIN, {}};
    const int watch = epoll_create1(0);
    CHECK(epoll_ctl(watch, EPOLL_CTL_ADD, 0, &input));
    puts("absent");
    (void)fflush(stdout);
    // A frame of unknown size can be unwound only with registers that take a stop to read.
    void *volatile room = alloca(static_cast<size_t>(watch) * 64);
    return epoll_wait(watch, &input, 1, -1) == 1 && room != nullptr ? 0 : 1;
}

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
            return stay_away();
        }
        CHECK(ncclAllReduce(device, device, 1000, float32, 0, communicator, nullptr));
    }
    CHECK(hipSetDevice(99) == hipSuccess);
    pause_at("done");
}
