// What the stand-ins for aqlprofile and the decoder agree on with the simulated device. Real
// aqlprofile programs registers; this device takes each step as the payload of a PM4 NOP.
#pragma once

#include <stdint.h>

#define PROFILING_MAGIC 0x70726f66U

enum { COUNT_START, COUNT_READ, COUNT_STOP, TRACE_START, TRACE_MARK, TRACE_STOP };

// While it is counted, each kernel adds its tag times (event + instance).
struct counter {
    uint32_t instance, event, flags, block;
    uint64_t value;
};

// A mark is a code object's id, address and size. A wave is its kernel's tag and first address.
enum { RECORD_PADDING, RECORD_MARK, RECORD_WAVE, RECORD_SETTINGS };

struct trace_record {
    uint64_t kind, id, address, bytes;
};

// A kernel takes a byte of trace for each nanosecond.
struct trace_status {
    uint64_t used, is_full;
};

struct profiling_command {
    uint32_t header, magic, operation, node;
    // The counters or the records, and how many there is room for.
    uint64_t buffer, count;
    struct trace_status *status;
    struct trace_record record;
};
