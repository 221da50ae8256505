// dies SIGNAL: launches 50 kernels, a copy and a small copy, and waits for them. Then it launches a
// kernel that never ends, with 20 more kernels and a copy behind it, and at once dies of the
// signal.
#include "kernels.h"

#include <csignal>

constexpr size_t BYTES = 1 << 20;

int main(int argc, char **argv) {
    hipStream_t stream = nullptr;
    char *host = nullptr;
    char *device = nullptr;
    uint64_t *state = new_total();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(hipHostMalloc(reinterpret_cast<void **>(&host), BYTES));
    CHECK(hipMalloc(&device, 2 * BYTES));
    pause_at("ready");

    for (uint32_t tag = 1; tag <= 50; tag++) {
        model::gemm<float, 128><<<tag, 64, 0, stream>>>(job_of(5000, tag, nullptr));
    }
    CHECK(hipMemcpyAsync(device, host, BYTES, hipMemcpyHostToDevice, stream));
    CHECK(hipMemcpyAsync(device + BYTES, device, 100, hipMemcpyDeviceToDevice, stream));
    CHECK(hipStreamSynchronize(stream));

    model::softmax<<<100, 64, 0, stream>>>(job_of(JOB_UNTIL_RELEASED, 100, state), 1.0F);
    for (uint32_t tag = 101; tag <= 120; tag++) {
        model::softmax<<<tag, 64, 0, stream>>>(job_of(5000, tag, nullptr), 1.0F);
    }
    CHECK(hipMemcpyAsync(host, device, BYTES / 2, hipMemcpyDeviceToHost, stream));
    (void)raise(static_cast<int>(number_argument(argc, argv, 1, SIGKILL)));
}
