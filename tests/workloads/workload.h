// What the workloads share: error checks, and a way for a test to hold one at a known point.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// Every ROCm library reports success as zero.
#define CHECK(call) check_status(static_cast<int>(call), #call)

inline void check_status(int status, const char *call) {
    if (status != 0) {
        (void)fprintf(stderr, "%s failed with %d\n", call, status);
        _Exit(100);
    }
}

inline uint64_t number_argument(int argc, char **argv, int index, uint64_t otherwise) {
    return index < argc ? strtoull(argv[index], nullptr, 0) : otherwise;
}

// With WORKLOAD_PAUSE set, prints `name` and waits for a line.
inline void pause_at(const char *name) {
    if (getenv("WORKLOAD_PAUSE") != nullptr) {
        puts(name);
        (void)fflush(stdout);
        (void)getchar();
    }
}
