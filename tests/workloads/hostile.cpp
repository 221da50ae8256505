// hostile SHIM FILE...: maps each file as code, and then sends through the shim's emit point 40,000
// kernels with the longest names, and as many batches of noise.
#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <random>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

constexpr size_t HEADER_BYTES = 24;
constexpr size_t BATCH_BYTES = 16000;
constexpr size_t KERNEL_BYTES = 48;
enum : uint16_t { AGENT = 1, KERNEL = 2 };

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        const int file = open(argv[i], O_RDONLY | O_CLOEXEC);
        CHECK(mmap(nullptr, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED);
    }
    void *shim = dlopen(argv[1], RTLD_NOW);
    CHECK(shim == nullptr);
    auto *emit =
        reinterpret_cast<void (*)(void *, size_t, size_t)>(dlsym(shim, "rocprof_bpf_emit"));
    pause_at("ready");
    std::vector<uint16_t> batch(BATCH_BYTES / 2, 'x' << 8 | 'x');
    const auto send = [&](uint16_t kind, size_t bytes) {
        batch[0] = 1;
        batch[HEADER_BYTES / 2] = kind;
        batch[HEADER_BYTES / 2 + 1] = bytes - HEADER_BYTES - 4;
        emit(batch.data(), bytes, 0);
    };
    std::fill_n(batch.begin(), (HEADER_BYTES + 4 + KERNEL_BYTES) / 2, 0);
    send(AGENT, 200);
    for (uint16_t id = 1; id <= 40000; id++) {
        batch[HEADER_BYTES / 2 + 2] = id;
        send(KERNEL, BATCH_BYTES);
        CHECK(id % 32 == 0 ? usleep(1000) : 0);
    }
    std::minstd_rand random(static_cast<uint32_t>(argc));
    for (int round = 0; round < 40000; round++) {
        for (size_t i = 0; i < 128; i++) {
            batch[i] = random() % 3 == 0 ? random() : 0;
        }
        send(random() % 12, 256);
    }
    emit(nullptr, 100, SIZE_MAX);
    emit(batch.data(), SIZE_MAX, 0);
}
