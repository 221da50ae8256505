// bursts: for each line `WHAT COUNT` on standard input, does that so often, and prints the
// nanoseconds and the allocations of this thread that each took.
// Links: rocdecode-0 roctx64
#include "kernels.h"
#include "roctx.h"

#include <chrono>
#include <hsa/hsa.h>
#include <iostream>
#include <string>
#include <unistd.h>

extern "C" int rocDecPushFirst();
extern "C" int rocDecEndbrFirst();

static thread_local uint64_t allocations;

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name)
extern "C" void *__libc_malloc(size_t);
extern "C" void *__libc_realloc(void *, size_t);

extern "C" void *malloc(size_t bytes) {
    allocations++;
    return __libc_malloc(bytes);
}

extern "C" void *realloc(void *old, size_t bytes) {
    allocations++;
    return __libc_realloc(old, bytes);
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-inconsistent-declaration-parameter-name)

template <typename Step> static void measure(uint64_t count, Step step, bool with_wait = false) {
    const uint64_t allocations_before = allocations;
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t i = 0; i < count; i++) {
        CHECK(step());
    }
    if (with_wait) {
        CHECK(hipDeviceSynchronize());
    }
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    const auto each = static_cast<double>(count);
    const auto allocated = static_cast<double>(allocations - allocations_before);
    CHECK(hipDeviceSynchronize());
    printf("%.2f %.4f\n", taken.count() / each, allocated / each);
    (void)fflush(stdout);
}

// NOLINTNEXTLINE(misc-no-recursion)
__attribute__((noinline)) static void free_at_depth(uint64_t count, int depth) {
    if (depth == 1) {
        measure(count, [] { return hipFree(nullptr); });
    } else {
        free_at_depth(count, depth - 1);
    }
    asm volatile("");
}

static int launch(uint64_t kernel_ns) {
    model::softmax<<<1, 1>>>(job_of(kernel_ns, 1, nullptr), 1.0F);
    return 0;
}

// A graph of a hundred kernels, one after another.
static hipGraphExec_t make_graph() {
    hipStream_t stream = nullptr;
    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < 100; i++) {
        model::softmax<<<1, 1, 0, stream>>>(job_of(0, 1, nullptr), 1.0F);
    }
    hipGraph_t graph = nullptr;
    CHECK(hipStreamEndCapture(stream, &graph));
    hipGraphExec_t ready = nullptr;
    CHECK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    return ready;
}

int main() {
    // With main and libc's three, a stack of 30 frames.
    const int depth = 26;
    CHECK(hipInit(0));
    hipEvent_t event = nullptr;
    CHECK(hipEventCreate(&event));
    hsa_signal_t zero{};
    CHECK(hsa_signal_create(0, 0, nullptr, &zero));
    uint16_t version = 0;
    std::string what;
    for (uint64_t count = 0; std::cin >> what >> count;) {
        if (what == "hip") {
            measure(count, [] { return hipSetDevice(0); });
        } else if (what == "poll") {
            measure(count, [&] { return hipEventQuery(event); });
        } else if (what == "error") {
            measure(count, hipGetLastError);
        } else if (what == "range") {
            measure(count, [] { return roctxRangePushA("forward") + roctxRangePop(); });
        } else if (what == "nested") {
            roctxRangePushA("all");
            measure(count, [] { return (roctxRangePushA("forward"), roctxRangePop(), 0); });
            roctxRangePop();
        } else if (what == "hsa") {
            measure(count, [&] { return hsa_signal_load_scacquire(zero); });
        } else if (what == "stub") {
            measure(count,
                    [&] { return hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &version); });
        } else if (what == "push" || what == "endbr") {
            measure(count, what == "push" ? rocDecPushFirst : rocDecEndbrFirst);
        } else if (what == "graph") {
            static hipGraphExec_t graph = make_graph();
            measure(count, [] { return hipGraphLaunch(graph, nullptr); });
        } else if (what == "pid") {
            printf("%d 0\n", getpid());
            (void)fflush(stdout);
        } else if (what == "deep") {
            free_at_depth(count, depth);
        } else {
            measure(
                count, [is_job = what == "job"] { return launch(is_job ? 100000 : 0); },
                what == "job");
        }
    }
}
