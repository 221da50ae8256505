// paced KERNEL HOST STALL: makes 100 steps of one kernel and then some computing on the host. Every
// tenth step also stalls. All three are in microseconds.
#include "kernels.h"

#include <chrono>

int main(int argc, char **argv) {
    const uint64_t kernel_us = number_argument(argc, argv, 1, 1000);
    const uint64_t host_us = number_argument(argc, argv, 2, 1000);
    const uint64_t stall_us = number_argument(argc, argv, 3, 0);
    for (int step = 0; step < 100; step++) {
        model::gemm<float, 64><<<1, 1>>>(job_of(1000 * kernel_us, 2, nullptr));
        CHECK(hipDeviceSynchronize());
        const std::chrono::microseconds pause(host_us + (step % 10 == 4 ? stall_us : 0));
        const auto end = std::chrono::steady_clock::now() + pause;
        while (std::chrono::steady_clock::now() < end) {
        }
    }
}
