// calls COUNT [THREADS [hsa]]: each thread makes that many cheap calls, as fast as it can.
// Prints the nanoseconds that each took.
#include "workload.h"

#include <chrono>
#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>
#include <thread>
#include <vector>

int main(int argc, char **argv) {
    const uint64_t count = number_argument(argc, argv, 1, 1000);
    const bool calls_hsa = argc > 3;
    std::vector<std::thread> threads(number_argument(argc, argv, 2, 1));
    CHECK(hipInit(0));
    pause_at("ready");
    const auto start = std::chrono::steady_clock::now();
    for (std::thread &thread : threads) {
        thread = std::thread([=] {
            uint16_t version = 0;
            for (uint64_t i = 0; i < count; i++) {
                CHECK(calls_hsa ? int{hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version)}
                                : int{hipSetDevice(0)});
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    printf("%.1f\n", taken.count() / static_cast<double>(count));
    if (getenv("WORKLOAD_PAUSE_AT_END") != nullptr) {
        pause_at("done");
    }
}
