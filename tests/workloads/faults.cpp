// faults NAME [repaired]: a loop with one planted fault, or its twin without. It prints what it
// planted: the nanoseconds that it spent on it, or a count, or bytes. Where the cost is the GPU's
// idle time, the device's log has it.
// Links: rocjpeg roctx64
#include "kernels.h"
#include "media.h"
#include "roctx.h"

#include <array>
#include <chrono>
#include <map>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

constexpr uint64_t MILLISECOND = 1000000;
constexpr size_t BYTES = 8 << 20;
constexpr int STEPS = 40;

static bool is_repaired;
static uint64_t planted;
static char *device;
static char *pinned;

static uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

static void compute(uint64_t nanoseconds) {
    model::gemm<float, 64><<<1, 1>>>(job_of(nanoseconds, 2, nullptr));
}

// The fault is planted before each kernel but the first, while the GPU is idle. It is repeated
// until it outweighs a late wake-up on a busy host.
template <typename Fault> static void steps_with(Fault fault) {
    for (int step = 0; step < STEPS; step++) {
        if (!is_repaired && step > 0) {
            CHECK(hipDeviceSynchronize());
            const uint64_t start = now();
            while (now() < start + 10 * MILLISECOND) {
                fault();
            }
            planted += now() - start;
        }
        compute(is_repaired ? 3 * MILLISECOND : MILLISECOND);
    }
}

static void launch_bound() {
    for (int i = 0; i < (is_repaired ? STEPS : 5000); i++) {
        compute(is_repaired ? 3 * MILLISECOND : 1000);
        for (const uint64_t start = now(); now() < start + 40000;) {
        }
    }
}

static void sync_every_launch() {
    for (int step = 0; step < STEPS; step++) {
        compute(10 * MILLISECOND);
        CHECK(is_repaired ? hipSuccess : hipDeviceSynchronize());
        usleep(2000);
    }
}

static void pageable_copies() {
    std::vector<char> pageable(BYTES, 1);
    CHECK(hipMemcpyAsync(device, pinned, BYTES, hipMemcpyHostToDevice));
    steps_with([&] { CHECK(hipMemcpy(device, pageable.data(), BYTES, hipMemcpyHostToDevice)); });
}

static void tiny_copies() {
    CHECK(hipMemcpy(pinned, device, size_t{64} * 1024, hipMemcpyDeviceToHost));
    steps_with([] {
        for (size_t i = 0; i < 16; i++) {
            CHECK(hipMemcpy(pinned + i * 1024, device + i * 1024, 1024, hipMemcpyDeviceToHost));
        }
    });
}

static void allocation_in_loop() {
    steps_with([] {
        void *scratch = nullptr;
        CHECK(hipMalloc(&scratch, size_t{1} << 30));
        CHECK(hipFree(scratch));
    });
}

static void ignored_errors() {
    for (int step = 0; step < STEPS; step++) {
        planted += hipSetDevice(is_repaired ? 0 : 99) != hipSuccess ? 1 : 0;
        compute(3 * MILLISECOND);
    }
}

static void never_freed() {
    std::vector<void *> blocks(STEPS);
    compute(MILLISECOND);
    CHECK(hipDeviceSynchronize());
    compute(MILLISECOND * STEPS * 10);
    for (void *&block : blocks) {
        CHECK(hipMalloc(&block, BYTES));
        planted += BYTES;
        usleep(10000);
    }
    compute(MILLISECOND);
    CHECK(hipDeviceSynchronize());
    for (void *block : blocks) {
        CHECK(is_repaired ? hipFree(block) : hipSuccess);
    }
}

static void decode_bound() {
    void *decoder = nullptr;
    std::array<void *, 8> images{};
    CHECK(rocJpegCreate(0, 0, &decoder));
    const auto decode = [&] {
        CHECK(rocJpegDecodeBatched(decoder, images.data(), images.size(), nullptr, nullptr));
    };
    decode();
    steps_with(decode);
}

// The other process is on the same GPU, or in the twin, on its own.
static void neighbour() {
    for (int step = 0; step < 2 * STEPS; step++) {
        compute(5 * MILLISECOND);
    }
}

// No fault, but steps of which the 13th is long.
static void steps() {
    for (int step = 1; step <= 30; step++) {
        roctxRangePushA(("step " + std::to_string(step)).c_str());
        CHECK(hipMemcpyAsync(device, pinned, BYTES >> step % 3 * 2, hipMemcpyHostToDevice));
        model::softmax<<<1, 1>>>(job_of(MILLISECOND, 3, nullptr), 1.0F);
        compute((step == 13 ? 300 : 8) * MILLISECOND);
        CHECK(hipDeviceSynchronize());
        roctxRangePop();
    }
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> faults{{"launch_bound", launch_bound},
                                                   {"sync_every_launch", sync_every_launch},
                                                   {"pageable_copies", pageable_copies},
                                                   {"tiny_copies", tiny_copies},
                                                   {"allocation_in_loop", allocation_in_loop},
                                                   {"ignored_errors", ignored_errors},
                                                   {"never_freed", never_freed},
                                                   {"decode_bound", decode_bound},
                                                   {"neighbour", neighbour},
                                                   {"steps", steps}};
    const auto fault = faults.find(argc > 1 ? argv[1] : "");
    CHECK(fault == faults.end());
    is_repaired = argc > 2;
    std::array<int, 2> meeting{};
    CHECK(pipe(meeting.data()));
    const pid_t other = fault->second == neighbour ? fork() : -1;
    CHECK(hipSetDevice(other == 0 && is_repaired ? 1 : 0));
    CHECK(hipMalloc(&device, BYTES));
    CHECK(hipHostMalloc(&pinned, BYTES));
    // These load the code, with no kernel yet.
    hipFuncAttributes attributes{};
    CHECK(hipFuncGetAttributes(&attributes, reinterpret_cast<void *>(model::gemm<float, 64>)));
    CHECK(hipMemcpy(device, pinned, BYTES, hipMemcpyHostToDevice));
    char ready = 0;
    CHECK(other == 0 ? write(meeting[1], &ready, 1) != 1
                     : other > 0 && read(meeting[0], &ready, 1) != 1);
    fault->second();
    CHECK(hipDeviceSynchronize());
    if (other != 0) {
        printf("%lu\n", planted);
        wait(nullptr);
    }
}
