// Two threads on one core wake each other. It prints the median nanoseconds of a switch.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <sched.h>
#include <thread>
#include <unistd.h>

constexpr int ROUNDS = 101;
constexpr int TRIPS = 1000;

static void pass(int to, int from) {
    char token = 0;
    if (write(to, &token, 1) != 1 || read(from, &token, 1) != 1) {
        _exit(1);
    }
}

int main() {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    std::array<int, 2> there{};
    std::array<int, 2> back{};
    if (sched_setaffinity(0, sizeof core, &core) != 0 || pipe(there.data()) != 0 ||
        pipe(back.data()) != 0) {
        return 1;
    }
    std::thread([&] {
        char token = 0;
        while (read(there[0], &token, 1) == 1 && write(back[1], &token, 1) == 1) {
        }
    }).detach();
    std::array<double, ROUNDS> times{};
    for (double &time : times) {
        const auto began = std::chrono::steady_clock::now();
        for (int trip = 0; trip < TRIPS; trip++) {
            pass(there[1], back[0]);
        }
        const std::chrono::duration<double, std::nano> taken =
            std::chrono::steady_clock::now() - began;
        time = taken.count() / (2 * TRIPS);
    }
    std::sort(times.begin(), times.end());
    printf("%.1f\n", times[ROUNDS / 2]);
}
