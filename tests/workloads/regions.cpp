// Nested selected regions. Each step has a read of that many bytes, and a kernel with that tag.
// Links: rocprofiler-sdk-roctx hipfile
#include "hipfile.h"
#include "kernels.h"
#include "roctx.h"

static void step(uint32_t number) {
    roctxRangePushA(number < 3 ? "early" : "late");
    hipFileRead(nullptr, nullptr, number, 4096, 0);
    model::softmax<<<number, 32>>>(job_of(5000, number, nullptr), 1.0F);
    roctxRangePop();
    CHECK(hipDeviceSynchronize());
}

int main() {
    roctxProfilerPause(0);
    step(1);
    roctxProfilerResume(0);
    roctxProfilerResume(0);
    step(2);
    roctxProfilerPause(0);
    step(3);
    roctxProfilerPause(0);
    step(4);
}
