// Two threads mark their iterations through the old ROCTx library.
// Links: roctx64
#include "kernels.h"
#include "roctx.h"

#include <string>
#include <thread>
#include <vector>

static void run_thread(int index) {
    const std::string name = "run/rank-0/thread-" + std::to_string(index) + "/device-0/";
    const uint64_t range = roctxRangeStartA("run");
    roctxMarkA((name + "begin").c_str());
    std::vector<char> data(4 << 20);
    void *device = nullptr;
    hipStream_t stream = nullptr;
    CHECK(hipMalloc(&device, data.size()));
    CHECK(hipStreamCreate(&stream));
    CHECK(hipMemcpyAsync(device, data.data(), data.size(), hipMemcpyHostToDevice, stream));
    for (int i = 0; i < 500; i++) {
        roctxRangePushA("run/iteration");
        model::softmax<<<1, 64, 0, stream>>>(job_of(2000, 1, nullptr), 1.0F);
        if (i % 10 == 9) {
            roctxRangePushA("run/iteration/sync");
            CHECK(hipStreamSynchronize(stream));
            roctxRangePop();
        }
        roctxRangePop();
    }
    roctxMarkA((name + "end").c_str());
    roctxRangeStop(range);
}

int main() {
    roctxMarkA("roctracer/roctx v4.1");
    pause_at("ready");
    std::thread first(run_thread, 0);
    std::thread second(run_thread, 1);
    first.join();
    second.join();
}
