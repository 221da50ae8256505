// streams [STEPS [GPU [KERNEL_NS [EXIT_STATUS]]]]: four threads drive two streams each. A step
// copies in, launches two kernels and copies out, on both streams. Prints what was computed.
#include "kernels.h"

#include <array>
#include <numeric>
#include <thread>
#include <vector>

// For hsa_kernels, which loads this file's code object.
extern "C" __global__ void addD(job work) { run(work); }
extern "C" __global__ void copyD(job work) { run(work); }

constexpr uint32_t THREADS = 4;
constexpr uint32_t STREAMS = 2;
constexpr size_t BUFFER_BYTES = 2 << 20;

struct lane {
    hipStream_t stream;
    uint8_t *input, *output, *device;
    uint64_t *total;
};

static lane new_lane(uint8_t seed) {
    lane made{};
    CHECK(hipStreamCreateWithFlags(&made.stream, hipStreamNonBlocking));
    CHECK(hipHostMalloc(reinterpret_cast<void **>(&made.input), BUFFER_BYTES));
    CHECK(hipHostMalloc(reinterpret_cast<void **>(&made.output), BUFFER_BYTES));
    CHECK(hipMalloc(reinterpret_cast<void **>(&made.device), BUFFER_BYTES));
    std::iota(made.input, made.input + BUFFER_BYTES, seed);
    memset(made.output, 0, BUFFER_BYTES);
    made.total = new_total();
    return made;
}

// Every launch and every copy has sizes of its own, so that a trace can be checked one by one.
static void step(const lane &on, uint32_t lane_index, uint32_t index, uint64_t kernel_ns) {
    const uint64_t tag = 2 * (uint64_t{index} * THREADS * STREAMS + lane_index) + 2;
    const size_t bytes = BUFFER_BYTES / 2 + 4 * (tag % 200000);
    CHECK(hipMemcpyAsync(on.device, on.input, bytes, hipMemcpyHostToDevice, on.stream));
    model::gemm<float, 128><<<dim3(index + 1, lane_index + 1, 1), dim3(64, 2), 256, on.stream>>>(
        job_of(kernel_ns, tag, on.total));
    model::softmax<<<dim3(index + 1, lane_index + 1, 2), dim3(32), 0, on.stream>>>(
        job_of(kernel_ns / 3, tag + 1, on.total), 0.5F);
    CHECK(hipMemcpyAsync(on.output, on.device, bytes + 4, hipMemcpyDeviceToHost, on.stream));
}

int main(int argc, char **argv) {
    const uint64_t steps = number_argument(argc, argv, 1, 10);
    const int gpu = static_cast<int>(number_argument(argc, argv, 2, 0));
    const uint64_t kernel_ns = number_argument(argc, argv, 3, 60000);

    CHECK(hipSetDevice(gpu));
    std::array<lane, size_t{THREADS} * STREAMS> lanes{};
    for (size_t i = 0; i < lanes.size(); i++) {
        lanes[i] = new_lane(static_cast<uint8_t>(i));
    }
    // Loads the code object, so that a tracer which starts at the pause has missed that.
    model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
    CHECK(hipDeviceSynchronize());
    pause_at("ready");

    std::vector<std::thread> threads;
    threads.reserve(THREADS);
    for (uint32_t thread = 0; thread < THREADS; thread++) {
        threads.emplace_back([&, thread] {
            pthread_setname_np(pthread_self(), "worker");
            CHECK(hipSetDevice(gpu));
            for (uint32_t index = 0; index < steps; index++) {
                for (uint32_t i = thread * STREAMS; i < (thread + 1) * STREAMS; i++) {
                    step(lanes[i], i, index, kernel_ns);
                }
                for (uint32_t i = thread * STREAMS; i < (thread + 1) * STREAMS; i++) {
                    CHECK(hipStreamSynchronize(lanes[i].stream));
                }
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }

    uint64_t tags = 0;
    uint64_t bytes = 0;
    for (const lane &each : lanes) {
        tags += *each.total;
        bytes = std::accumulate(each.output, each.output + BUFFER_BYTES / 2, bytes);
    }
    printf("tags %lu bytes %lu\n", tags, bytes);
    return static_cast<int>(number_argument(argc, argv, 4, 0));
}
