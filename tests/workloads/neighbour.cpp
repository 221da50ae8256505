// Runs kernels of 5 ms until it is killed.
#include "kernels.h"

int main() {
    for (bool is_first = true;; is_first = false) {
        model::gemm<float, 16><<<1, 1>>>(job_of(5000000, 1, nullptr));
        CHECK(hipDeviceSynchronize());
        if (is_first) {
            CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
            puts("ready");
            (void)fflush(stdout);
        }
    }
}
