// crashes HOW: makes one mistake with GPU memory, and exits with 3 if HIP tells it so.
//
// freed, pooled and unmapped use memory after hipFree, hipFreeAsync and hipMemUnmap. overrun, wild,
// aperture and graph use other bad addresses. streams faults beside a kernel that runs and one that
// waits. full asks for more than is left, copes does so and goes on, and hold is their neighbour.
// Links: roctx64
#include "kernels.h"
#include "roctx.h"

#include <string>
#include <unistd.h>

constexpr size_t MIB = 1 << 20;
constexpr uint64_t HOUR_NS = 3600000000000;
constexpr uint64_t WILD = 0x123456789000;

__global__ void culprit(job work) { run(work); }

static hipStream_t new_stream() {
    hipStream_t stream = nullptr;
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

[[gnu::noinline]] static char *make_weights(const std::string &how, hipStream_t stream) {
    void *memory = nullptr;
    roctxRangePushA("load");
    if (how == "pooled") {
        CHECK(hipMallocAsync(&memory, 6 * MIB, stream));
    } else if (how == "unmapped") {
        // As ROCm 6 lays it out. The header that this is compiled with has another order.
        struct {
            int type = hipMemAllocationTypePinned;
            int handle_type = 0;
            hipMemLocation location = {hipMemLocationTypeDevice, 0};
            uint64_t rest[2] = {};
        } properties;
        hipMemGenericAllocationHandle_t handle = nullptr;
        const hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
        CHECK(hipMemAddressReserve(&memory, 64 * MIB, 0, nullptr, 0));
        CHECK(hipMemCreate(&handle, 6 * MIB, reinterpret_cast<hipMemAllocationProp *>(&properties),
                           0));
        CHECK(hipMemMap(memory, 6 * MIB, 0, handle, 0));
        CHECK(hipMemSetAccess(memory, 6 * MIB, &access, 1));
    } else {
        CHECK(hipMalloc(&memory, 6 * MIB));
    }
    roctxRangePop();
    return static_cast<char *>(memory);
}

[[gnu::noinline]] static void drop_weights(const std::string &how, char *memory,
                                           hipStream_t stream) {
    roctxRangePushA("unload");
    if (how == "pooled") {
        hipMemPool_t pool = nullptr;
        CHECK(hipFreeAsync(memory, stream));
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
        CHECK(hipMemPoolTrimTo(pool, 0));
    } else {
        CHECK(how == "unmapped" ? hipMemUnmap(memory, 6 * MIB) : hipFree(memory));
    }
    roctxRangePop();
}

static job touching(uint64_t address) {
    return job_of(50000000, 1, reinterpret_cast<uint64_t *>(address));
}

// Two kernels that finish, the one that faults, and three that never begin.
[[gnu::noinline]] static void step(uint64_t address, hipStream_t stream) {
    for (uint32_t i = 1; i <= 6; i++) {
        if (i == 3) {
            culprit<<<i, 64, 0, stream>>>(touching(address));
        } else {
            model::gemm<float, 32><<<i, 64, 0, stream>>>(job_of(1000, i, nullptr));
        }
    }
}

[[gnu::noinline]] static void replay(char *weights, hipStream_t stream) {
    hipGraph_t graph = nullptr;
    hipGraphExec_t executable = nullptr;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    step(reinterpret_cast<uint64_t>(weights) + 8192, stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    for (int launch = 1; launch <= 3; launch++) {
        CHECK(hipStreamSynchronize(stream));
        if (launch == 3) {
            drop_weights("freed", weights, stream);
        }
        CHECK(hipGraphLaunch(executable, stream));
    }
}

static void start_other_streams() {
    hipStream_t running = new_stream();
    hipStream_t waiting = new_stream();
    hipEvent_t event = nullptr;
    CHECK(hipEventCreate(&event));
    model::softmax<<<1, 64, 0, running>>>(job_of(HOUR_NS, 1, nullptr), 1.0F);
    CHECK(hipEventRecord(event, running));
    CHECK(hipStreamWaitEvent(waiting, event, 0));
    model::gemm<double, 64><<<1, 64, 0, waiting>>>(job_of(1000, 1, nullptr));
}

static int exhaust(const std::string &how) {
    void *memory = nullptr;
    roctxRangePushA("cache");
    for (int i = 0; i < 4; i++) {
        CHECK(hipMalloc(&memory, 32 * MIB));
    }
    roctxRangePop();
    roctxRangePushA("batch");
    const hipError_t status = hipMalloc(&memory, 512 * MIB);
    roctxRangePop();
    printf("hipMalloc returned %d\n", status);
    return how == "full" && status == hipErrorOutOfMemory ? 3 : 0;
}

int main(int argc, char **argv) {
    const std::string how = argc > 1 ? argv[1] : "freed";
    hipStream_t stream = new_stream();
    model::gemm<float, 32><<<1, 64, 0, stream>>>(job_of(1000, 1, nullptr));
    CHECK(hipStreamSynchronize(stream));
    if (how == "hold") {
        void *memory = nullptr;
        CHECK(hipMalloc(&memory, 600 * MIB));
        pause_at("ready");
        return 0;
    }
    pause_at("ready");
    char *weights = make_weights(how, stream);
    pause_at("loaded");
    if (how == "full" || how == "copes") {
        return exhaust(how);
    }
    uint64_t address = reinterpret_cast<uint64_t>(weights) + 8192;
    if (how == "overrun") {
        address += 6 * MIB - 8192 + 64;
    } else if (how == "wild" || how == "streams" || how == "aperture") {
        address = how == "aperture" ? WILD << 8 : WILD;
    } else if (how != "graph") {
        drop_weights(how, weights, stream);
    }
    if (how == "streams") {
        start_other_streams();
    }
    roctxRangePushA("forward");
    if (how == "graph") {
        replay(weights, stream);
    } else {
        step(address, stream);
    }
    roctxRangePop();
    hipError_t status = hipErrorNotReady;
    while (status == hipErrorNotReady) {
        usleep(1000);
        status = hipStreamQuery(stream);
    }
    printf("the stream says %d\n", status);
    (void)fflush(stdout);
    _Exit(status == hipSuccess ? 0 : 3);
}
