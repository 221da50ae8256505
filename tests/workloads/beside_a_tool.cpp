// beside_a_tool LIBRARY: three rounds of 200 kernels, half of them in graphs. After the first round
// it starts the other tool, which HSA_TOOLS_LIB has loaded. A round's kernels have as many rows of
// blocks as its number. Prints the sum of the tags, and the number of kernels that the tool saw.
#include "kernels.h"

#include <dlfcn.h>

static void launch_some(uint32_t round, uint32_t first, uint64_t *total, hipStream_t stream) {
    for (uint32_t tag = first; tag < first + 100; tag++) {
        model::gemm<float, 128><<<dim3(tag, round), 64, 0, stream>>>(job_of(20000, tag, total));
    }
}

static void run_round(uint32_t round, uint64_t *total, hipStream_t stream) {
    hipGraph_t graph = nullptr;
    hipGraphExec_t executable = nullptr;
    launch_some(round, 1, total, stream);
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    launch_some(round, 101, total, stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    CHECK(hipGraphLaunch(executable, stream));
    CHECK(hipStreamSynchronize(stream));
}

int main(int /*argc*/, char **argv) {
    hipStream_t stream = nullptr;
    uint64_t *total = new_total();
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    void *tool = dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD);
    CHECK(tool == nullptr);
    pause_at("ready");
    run_round(1, total, stream);
    reinterpret_cast<void (*)()>(dlsym(tool, "other_tool_start"))();
    run_round(2, total, stream);
    pause_at("started");
    run_round(3, total, stream);
    const uint64_t seen = reinterpret_cast<uint64_t (*)()>(dlsym(tool, "other_tool_kernels"))();
    printf("tags %lu, and the other tool saw %lu\n", *total, seen);
}
