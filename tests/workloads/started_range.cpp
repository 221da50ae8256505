// Launches one kernel before a range that roctxRangeStart opens, two inside it, and one after.
// Links: rocprofiler-sdk-roctx
#include "kernels.h"
#include "roctx.h"

static void launch() { model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F); }

int main() {
    launch();
    const uint64_t range = roctxRangeStartA("started");
    launch();
    launch();
    roctxRangeStop(range);
    launch();
    CHECK(hipDeviceSynchronize());
}
