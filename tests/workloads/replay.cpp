// replay FILE: repeats the step that the file describes, with a line `WHAT NANOSECONDS` for each
// call. `work` computes on the host. `launch`, `launch_by_name` and `beside` launch a kernel of
// that length, the last on a second stream. `node` adds one to the graph, which `graph` launches.
//
// For each line `steps COUNT` on standard input, it prints the nanoseconds that a step took, and
// those that it spent in calls other than waits. `hang` and `fault` launch a kernel that does so.
#include "kernels.h"

#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

static uint64_t now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

static hipStream_t streams[2];
static void *buffer;
static hipGraphExec_t graph;
static uint64_t outside_calls_ns;

static void work(uint64_t nanoseconds) {
    const uint64_t start = now_ns();
    uint64_t now = start;
    while (now - start < nanoseconds) {
        now = now_ns();
    }
    outside_calls_ns += now - start;
}

static void wait(uint64_t /*unused*/) {
    const uint64_t start = now_ns();
    CHECK(hipDeviceSynchronize());
    outside_calls_ns += now_ns() - start;
}

// PyTorch makes these around each launch, and its profiler leaves them out.
static void cheap_calls() {
    int device = 0;
    for (int i = 0; i < 4; i++) {
        CHECK(hipGetDevice(&device));
    }
    CHECK(hipGetLastError());
}

static void launch(uint64_t nanoseconds, hipStream_t stream) {
    model::softmax<<<1, 1, 0, stream>>>(job_of(nanoseconds, 1, nullptr), 1.0F);
    cheap_calls();
}

// As BLAS libraries do, through another function than the others.
static void launch_by_name(uint64_t nanoseconds) {
    job argument = job_of(nanoseconds, 2, nullptr);
    void *arguments[] = {&argument};
    const auto *kernel = reinterpret_cast<const void *>(model::gemm<float, 64>);
    CHECK(hipExtLaunchKernel(kernel, 1, 1, arguments, 0, streams[0], nullptr, nullptr, 0));
    cheap_calls();
}

using Action = std::function<void(uint64_t)>;

static std::map<std::string, Action> actions() {
    return {
        {"work", work},
        {"wait", wait},
        {"launch", [](uint64_t nanoseconds) { launch(nanoseconds, streams[0]); }},
        {"beside", [](uint64_t nanoseconds) { launch(nanoseconds, streams[1]); }},
        {"launch_by_name", launch_by_name},
        {"graph", [](uint64_t) { CHECK(hipGraphLaunch(graph, streams[0])); }},
        {"copy",
         [](uint64_t) {
             void *end = static_cast<char *>(buffer) + 256;
             CHECK(hipMemcpyAsync(end, buffer, 256, hipMemcpyDeviceToDevice, streams[0]));
         }},
        {"query",
         [](uint64_t) {
             hipStreamCaptureStatus status{};
             CHECK(hipStreamIsCapturing(streams[0], &status));
         }},
    };
}

static std::vector<std::pair<Action, uint64_t>> read_step(const char *path) {
    std::vector<std::pair<Action, uint64_t>> step;
    const auto known = actions();
    std::ifstream file(path);
    std::string what;
    CHECK(hipStreamBeginCapture(streams[0], hipStreamCaptureModeGlobal));
    for (uint64_t nanoseconds = 0; file >> what >> nanoseconds;) {
        if (what == "node") {
            launch(nanoseconds, streams[0]);
        } else {
            step.emplace_back(known.at(what), nanoseconds);
        }
    }
    hipGraph_t captured = nullptr;
    CHECK(hipStreamEndCapture(streams[0], &captured));
    CHECK(hipGraphInstantiate(&graph, captured, nullptr, nullptr, 0));
    return step;
}

int main(int /*argc*/, char **argv) {
    for (hipStream_t &stream : streams) {
        CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    }
    CHECK(hipMalloc(&buffer, 512));
    uint64_t *total = new_total();
    const auto step = read_step(argv[1]);
    std::string what;
    for (uint64_t count = 0; std::cin >> what >> count;) {
        outside_calls_ns = 0;
        const uint64_t start = now_ns();
        for (uint64_t i = 0; what == "steps" && i < count; i++) {
            for (const auto &[action, nanoseconds] : step) {
                action(nanoseconds);
            }
        }
        const uint64_t taken = now_ns() - start;
        if (what == "hang") {
            model::gemm<double, 8><<<1, 1, 0, streams[0]>>>(job_of(JOB_UNTIL_RELEASED, 1, total));
        } else if (what == "fault") {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            auto *wild = reinterpret_cast<uint64_t *>(0x123456789000);
            model::gemm<double, 8><<<1, 1, 0, streams[0]>>>(job_of(1000, 1, wild));
        }
        if (what == "steps" && count > 0) {
            printf("%lu %lu\n", taken / count, (taken - outside_calls_ns) / count);
        } else {
            printf("%d 0\n", getpid());
        }
        (void)fflush(stdout);
    }
    // It may have left a kernel that never ends.
    if (what == "hang") {
        _Exit(0);
    }
}
