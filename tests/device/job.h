// The first argument of a test kernel. On a GPU the kernel's own code acts on it; the simulated
// device recognizes it by its magic number and has the same effect.
#pragma once

#include <stdint.h>

#define JOB_MAGIC 0x6a6f622d6d616769ULL

// A kernel of this duration sets `*total` to JOB_BEGUN, and runs until it is JOB_RELEASED.
#define JOB_UNTIL_RELEASED (1ULL << 62)
enum { JOB_BEGUN = 100, JOB_RELEASED = 200 };

struct job {
    uint64_t magic;
    uint64_t duration_ns;
    // Identifies the launch in the device's log, and is added to `*total` unless that is null.
    uint64_t tag;
    uint64_t *total;
};
