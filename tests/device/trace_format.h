// The simulated device's thread trace, which the stand-in decoder reads. A real GPU's is not
// public.
#pragma once

#include <stdint.h>

enum { RECORD_PADDING, RECORD_SETTINGS, RECORD_USER_DATA, RECORD_WAVE };

// Settings are the compute unit, the mask of SIMDs, and the select register of the first counter.
// User data is one word that a command has written. A wave is its kernel's tag and first address.
struct trace_record {
    uint64_t kind, first, second, third;
};
