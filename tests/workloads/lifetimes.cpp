// lifetimes NAME: a correct job whose streams and graphs do not outlive their work by long. Prints
// the sum of the tags that ran. A kernel's tag is its number of blocks, and says which it is: gemm
// if it is even, and softmax if it is odd.
#include "kernels.h"

#include <array>
#include <map>
#include <string>

static uint64_t *total;

static void launch(uint32_t tag, hipStream_t stream) {
    if (tag % 2 == 0) {
        model::gemm<float, 128><<<tag, 64, 0, stream>>>(job_of(20000, tag, total));
    } else {
        model::softmax<<<tag, 64, 0, stream>>>(job_of(20000, tag, total), 1.0F);
    }
}

static hipStream_t new_stream() {
    hipStream_t stream = nullptr;
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

template <typename Work> static hipGraph_t capture(hipStream_t stream, Work work) {
    hipGraph_t graph = nullptr;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    work();
    CHECK(hipStreamEndCapture(stream, &graph));
    return graph;
}

// Its tags are every second number from `first`, so it holds one of the two kernels.
static hipGraph_t capture_chain(hipStream_t stream, uint32_t first) {
    return capture(stream, [&] {
        for (uint32_t i = 0; i < 20; i++) {
            launch(first + 2 * i, stream);
        }
    });
}

static hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t executable = nullptr;
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    return executable;
}

static void destroys_streams() {
    for (int round = 0; round < 60; round++) {
        hipStream_t stream = new_stream();
        for (uint32_t tag = 1; tag <= 100; tag++) {
            launch(tag, stream);
        }
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipStreamDestroy(stream));
    }
}

static void destroys_running_graphs() {
    hipStream_t stream = new_stream();
    for (uint32_t round = 1; round <= 60; round++) {
        hipGraph_t graph = capture_chain(stream, round);
        hipGraphExec_t executable = instantiate(graph);
        CHECK(hipGraphLaunch(executable, stream));
        CHECK(hipGraphExecDestroy(executable));
        CHECK(hipGraphDestroy(graph));
    }
}

static void updates_a_graph() {
    hipStream_t stream = new_stream();
    hipGraphExec_t executable = instantiate(capture_chain(stream, 1));
    for (uint32_t round = 2; round <= 30; round++) {
        CHECK(hipGraphLaunch(executable, stream));
        hipGraphNode_t refused = nullptr;
        hipGraphExecUpdateResult result{};
        CHECK(hipGraphExecUpdate(executable, capture_chain(stream, round), &refused, &result));
    }
}

static void forks_a_graph() {
    const std::array streams{new_stream(), new_stream()};
    std::array<hipEvent_t, 2> events{};
    for (hipEvent_t &event : events) {
        CHECK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
    }
    hipGraphExec_t executable = instantiate(capture(streams[0], [&] {
        launch(1, streams[0]);
        CHECK(hipEventRecord(events[0], streams[0]));
        CHECK(hipStreamWaitEvent(streams[1], events[0], 0));
        for (uint32_t tag = 2; tag < 12; tag++) {
            launch(tag, streams[tag % 2]);
        }
        CHECK(hipEventRecord(events[1], streams[1]));
        CHECK(hipStreamWaitEvent(streams[0], events[1], 0));
        launch(12, streams[0]);
    }));
    for (int round = 0; round < 20; round++) {
        CHECK(hipGraphLaunch(executable, streams[0]));
    }
}

// These go through the GPU's one cooperative queue, which HIP makes for the first.
static void cooperates() {
    hipStream_t stream = new_stream();
    for (uint32_t tag = 2; tag <= 40; tag += 2) {
        job work = job_of(20000, tag, total);
        void *arguments = &work;
        const auto *kernel = reinterpret_cast<const void *>(model::gemm<float, 128>);
        CHECK(hipLaunchCooperativeKernel(kernel, tag, 64, &arguments, 0, stream));
        launch(tag + 1, stream);
    }
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> jobs{
        {"destroys_streams", destroys_streams},
        {"destroys_running_graphs", destroys_running_graphs},
        {"updates_a_graph", updates_a_graph},
        {"forks_a_graph", forks_a_graph},
        {"cooperates", cooperates}};
    const auto chosen = jobs.find(argc > 1 ? argv[1] : "");
    CHECK(chosen == jobs.end());
    total = new_total();
    launch(1, nullptr);
    CHECK(hipDeviceSynchronize());
    pause_at("ready");
    chosen->second();
    CHECK(hipDeviceSynchronize());
    printf("tags %lu\n", *total);
}
