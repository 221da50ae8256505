// random_job SEED: a correct HIP program that the seed makes up. Several threads use streams,
// events, graphs, updates and copies in a random order, and destroy each as early as HIP allows. It
// pauses halfway, with work under way. It checks every copy and the sum of the tags, and prints
// that sum.
#include "kernels.h"

#include <array>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

constexpr size_t MAX_COPY_BYTES = 1 << 19;
constexpr uint32_t STEPS_IN_EACH_HALF = 40;

static int runtime_version() {
    int version = 0;
    CHECK(hipRuntimeGetVersion(&version));
    return version;
}

// HIP numbers the nodes of all graphs from one counter that it does not lock, and leaves out a node
// whose number it has seen already. So only one thread at a time makes nodes.
static std::mutex making_nodes;

// Before ROCm 6.3, an executable reads the graph that it was made from, and cannot be updated.
static bool executables_stand_alone() { return runtime_version() >= 60300000; }

struct graph {
    hipGraph_t captured;
    hipGraphExec_t executable;
    uint32_t kernels;
    uint64_t sum_of_tags;
    // HIP 5.2 and 6.3 do not let one executable run on two streams at once.
    size_t last_stream;
};

class worker {
    std::mt19937_64 random;
    std::vector<hipStream_t> streams;
    std::vector<graph> graphs;
    uint64_t *total = new_total();
    uint64_t expected = 0;
    uint8_t *device = nullptr;
    uint8_t *pinned = nullptr;

    uint32_t below(uint64_t limit) { return static_cast<uint32_t>(random() % limit); }

    hipStream_t any_stream() { return streams[below(streams.size())]; }

    uint32_t launch(hipStream_t stream, bool is_gemm) {
        const uint32_t tag = 1 + below(5000);
        const job work = job_of(1000 + below(below(10) == 0 ? 300000 : 5000), tag, total);
        if (is_gemm) {
            model::gemm<float, 128><<<tag, dim3(64, 2), 256UL * below(4), stream>>>(work);
        } else {
            model::softmax<<<dim3(tag, 2), 32, 0, stream>>>(work, 1.0F);
        }
        return tag;
    }

    void launch_some() {
        hipStream_t stream = any_stream();
        for (uint32_t count = 1 + below(30); count > 0; count--) {
            expected += launch(stream, below(2) == 0);
        }
    }

    static hipStream_t new_stream() {
        hipStream_t stream = nullptr;
        CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
        return stream;
    }

    void replace_a_stream() {
        hipStream_t &stream = streams[below(streams.size())];
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipStreamDestroy(stream));
        stream = new_stream();
    }

    void order_two_streams() {
        hipEvent_t event = nullptr;
        CHECK(hipEventCreateWithFlags(&event, below(2) == 0 ? 0 : hipEventDisableTiming));
        CHECK(hipEventRecord(event, any_stream()));
        CHECK(hipStreamWaitEvent(any_stream(), event, 0));
        if (below(2) == 0) {
            CHECK(hipEventSynchronize(event));
        }
        CHECK(hipEventDestroy(event));
    }

    hipGraph_t capture(graph &described) {
        hipGraph_t captured = nullptr;
        hipStream_t stream = any_stream();
        described.sum_of_tags = 0;
        CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
        for (uint32_t index = 0; index < described.kernels; index++) {
            described.sum_of_tags += launch(stream, index % 2 == 0);
        }
        CHECK(hipStreamEndCapture(stream, &captured));
        return captured;
    }

    void add_a_graph() {
        const std::lock_guard<std::mutex> alone(making_nodes);
        graph &made = graphs.emplace_back();
        made.kernels = 1 + below(60);
        made.last_stream = below(streams.size());
        made.captured = capture(made);
        CHECK(hipGraphInstantiate(&made.executable, made.captured, nullptr, nullptr, 0));
        if (executables_stand_alone()) {
            CHECK(hipGraphDestroy(made.captured));
        }
    }

    graph &any_graph() {
        if (graphs.empty()) {
            add_a_graph();
        }
        return graphs[below(graphs.size())];
    }

    void launch_a_graph() {
        const graph &chosen = any_graph();
        for (uint32_t count = 1 + below(3); count > 0; count--) {
            CHECK(hipGraphLaunch(chosen.executable, streams[chosen.last_stream]));
            expected += chosen.sum_of_tags;
        }
    }

    // An update rewrites the arguments that earlier launches are still reading, so it waits.
    void update_a_graph() {
        if (!executables_stand_alone()) {
            return;
        }
        graph &chosen = any_graph();
        CHECK(hipStreamSynchronize(streams[chosen.last_stream]));
        const std::lock_guard<std::mutex> alone(making_nodes);
        hipGraph_t captured = capture(chosen);
        hipGraphNode_t refused = nullptr;
        hipGraphExecUpdateResult result{};
        CHECK(hipGraphExecUpdate(chosen.executable, captured, &refused, &result));
        CHECK(hipGraphDestroy(captured));
    }

    void destroy_a_graph() {
        std::swap(any_graph(), graphs.back());
        // Only from ROCm 7 does HIP itself keep an executable until its launches have ended.
        if (runtime_version() < 70000000) {
            CHECK(hipStreamSynchronize(streams[graphs.back().last_stream]));
        }
        CHECK(hipGraphExecDestroy(graphs.back().executable));
        if (!executables_stand_alone()) {
            CHECK(hipGraphDestroy(graphs.back().captured));
        }
        graphs.pop_back();
    }

    // To the GPU, within it, and back.
    void copy_around() {
        hipStream_t stream = any_stream();
        const size_t bytes = 1 + below(below(2) == 0 ? 4096 : MAX_COPY_BYTES);
        std::vector<uint8_t> pageable(2 * bytes);
        uint8_t *host = below(2) == 0 ? pinned : pageable.data();
        std::iota(host, host + bytes, below(256));
        memset(host + bytes, 0, bytes);
        uint8_t *moved = device + MAX_COPY_BYTES + below(16);
        CHECK(hipMemcpyAsync(device, host, bytes, hipMemcpyHostToDevice, stream));
        CHECK(hipMemcpyAsync(moved, device, bytes, hipMemcpyDeviceToDevice, stream));
        CHECK(hipMemcpyAsync(host + bytes, moved, bytes, hipMemcpyDeviceToHost, stream));
        CHECK(hipStreamSynchronize(stream));
        CHECK(memcmp(host, host + bytes, bytes));
    }

    void wait_for_a_stream() { CHECK(hipStreamSynchronize(any_stream())); }

  public:
    explicit worker(uint64_t seed) : random(seed) {
        CHECK(hipMalloc(&device, 2 * MAX_COPY_BYTES + 16));
        CHECK(hipHostMalloc(reinterpret_cast<void **>(&pinned), 2 * MAX_COPY_BYTES));
        for (uint32_t count = 1 + below(3); count > 0; count--) {
            streams.push_back(new_stream());
        }
    }

    void work() {
        const std::array steps{
            &worker::launch_some,       &worker::launch_some,      &worker::replace_a_stream,
            &worker::order_two_streams, &worker::add_a_graph,      &worker::launch_a_graph,
            &worker::launch_a_graph,    &worker::update_a_graph,   &worker::destroy_a_graph,
            &worker::copy_around,       &worker::wait_for_a_stream};
        for (uint32_t step = 0; step < STEPS_IN_EACH_HALF; step++) {
            // Before ROCm 6.3, a graph's kernel can get the arguments of another thread's launch.
            static std::mutex taking_turns;
            std::unique_lock<std::mutex> turn(taking_turns, std::defer_lock);
            if (runtime_version() < 60300000) {
                turn.lock();
            }
            (this->*steps[below(steps.size())])();
        }
    }

    [[nodiscard]] uint64_t checked_total() const {
        CHECK(*total != expected);
        return expected;
    }
};

static void work_at_once(std::vector<worker> &workers) {
    std::vector<std::thread> threads;
    threads.reserve(workers.size());
    for (worker &each : workers) {
        threads.emplace_back(&worker::work, &each);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

int main(int argc, char **argv) {
    std::mt19937_64 random(number_argument(argc, argv, 1, 0));
    std::vector<worker> workers;
    for (uint64_t count = 1 + random() % 4; count > 0; count--) {
        workers.emplace_back(random());
    }
    work_at_once(workers);
    pause_at("halfway");
    work_at_once(workers);
    CHECK(hipDeviceSynchronize());
    uint64_t sum = 0;
    for (const worker &each : workers) {
        sum += each.checked_total();
    }
    printf("tags %lu\n", sum);
}
