// Launches a kernel that lasts an hour, and waits for it.
#include "kernels.h"

int main() {
    model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
    CHECK(hipDeviceSynchronize());
    pause_at("ready");
    model::gemm<double, 64><<<4, 64>>>(job_of(3600000000000, 2, nullptr));
    puts("waiting");
    (void)fflush(stdout);
    CHECK(hipDeviceSynchronize());
}
