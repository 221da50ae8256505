// A stand-in for libhipfile.
#include "hipfile.h"

int64_t hipFileRead(void * /*file*/, void * /*buffer*/, size_t size, int64_t /*file_offset*/,
                    int64_t /*buffer_offset*/) {
    return static_cast<int64_t>(size);
}
