// graph KERNELS REPLAYS: captures a graph of that many kernels, and launches it again and again.
#include "kernels.h"

int main(int argc, char **argv) {
    const uint64_t kernels = number_argument(argc, argv, 1, 10);
    const uint64_t replays = number_argument(argc, argv, 2, 3);
    uint64_t *total = new_total();
    hipStream_t stream = nullptr;
    CHECK(hipStreamCreate(&stream));

    hipGraph_t graph = nullptr;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (uint32_t i = 1; i <= kernels; i++) {
        model::gemm<float, 32><<<i, 64, 0, stream>>>(job_of(200, i, total));
    }
    CHECK(hipStreamEndCapture(stream, &graph));
    hipGraphExec_t executable = nullptr;
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));

    for (uint64_t i = 0; i < replays; i++) {
        CHECK(hipGraphLaunch(executable, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    printf("tags %lu\n", *total);
}
