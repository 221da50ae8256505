// stream_uses NAME: uses streams in one of the ways that are hard to tell apart. A kernel's grid
// says which stream it was meant for.
#include "kernels.h"

#include <array>
#include <map>
#include <string>
#include <thread>
#include <unistd.h>

static void launch(uint32_t grid, hipStream_t stream) {
    model::softmax<<<grid, 1, 0, stream>>>(job_of(2000, 1, nullptr), 1.0F);
}

static void per_thread() {
    pthread_barrier_t all_alive;
    std::array<std::thread, 3> threads;
    CHECK(pthread_barrier_init(&all_alive, nullptr, threads.size()));
    for (uint32_t i = 0; i < threads.size(); i++) {
        threads[i] = std::thread([&, i] {
            for (int round = 0; round < 2; round++) {
                launch(2 + i, hipStreamPerThread);
                CHECK(hipStreamSynchronize(hipStreamPerThread));
                pthread_barrier_wait(&all_alive);
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

// The allocator gives most of them the address of an earlier one.
static void one_after_another() {
    for (uint32_t i = 0; i < 20; i++) {
        hipStream_t stream = nullptr;
        CHECK(hipStreamCreate(&stream));
        launch(2 + i, stream);
        launch(2 + i, stream);
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipStreamDestroy(stream));
    }
}

// The second GPU waits for a kernel on the first, which runs until the test says so.
static void waits_for_an_event() {
    hipEvent_t event = nullptr;
    hipStream_t waiting = nullptr;
    CHECK(hipSetDevice(1));
    CHECK(hipStreamCreate(&waiting));
    launch(1, waiting);
    CHECK(hipDeviceSynchronize());
    CHECK(hipSetDevice(0));
    uint64_t *state = new_total();
    CHECK(hipEventCreate(&event));
    model::gemm<float, 16><<<1, 1>>>(job_of(JOB_UNTIL_RELEASED, 2, state));
    CHECK(hipEventRecord(event, nullptr));
    CHECK(hipSetDevice(1));
    CHECK(hipStreamWaitEvent(waiting, event, 0));
    launch(2, waiting);
    while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != JOB_BEGUN) {
        usleep(1000);
    }
    pause_at("waiting");
    __atomic_store_n(state, JOB_RELEASED, __ATOMIC_RELEASE);
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> uses{{"per_thread", per_thread},
                                                 {"one_after_another", one_after_another},
                                                 {"waits_for_an_event", waits_for_an_event}};
    const auto use = uses.find(argc > 1 ? argv[1] : "");
    CHECK(use == uses.end());
    CHECK(hipInit(0));
    pause_at("ready");
    launch(1, nullptr);
    CHECK(hipDeviceSynchronize());
    use->second();
}
