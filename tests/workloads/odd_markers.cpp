// Markers that are long, hostile, on pages never touched, unbalanced or spread over threads.
// Links: rocprofiler-sdk-roctx
#include "kernels.h"
#include "roctx.h"

#include <hsa/hsa.h>
#include <string>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

extern "C" __global__ void hostile_kernel(job work) asm("=cmd|'a',b");
extern "C" __global__ void hostile_kernel(job work) { run(work); }

// 4096 letters that lie across two pages, neither of which this process has touched.
static const char *untouched_text() {
    const std::string contents = std::string(3000, '\0') + std::string(4096, 'u') + '\0';
    const int file = memfd_create("text", 0);
    CHECK(write(file, contents.data(), contents.size()) < 0);
    return static_cast<char *>(mmap(nullptr, contents.size(), PROT_READ, MAP_PRIVATE, file, 0)) +
           3000;
}

static hsa_status_t name_agent(hsa_agent_t agent, void * /*data*/) {
    CHECK(roctxNameHsaAgent("named agent", &agent));
    return HSA_STATUS_SUCCESS;
}

int main() {
    roctxRangePop();
    roctxMarkA(untouched_text());
    roctxMarkA(std::string(5000, 'x').c_str());
    for (const char *text : {"say \"a, b\"\nthen\x1b[2J", "bad \xff\xfe bytes", "=1+1"}) {
        roctxRangePushA(text);
        roctxRangePop();
    }
    const uint64_t handed_over = roctxRangeStartA("handed over");
    std::thread([=] { roctxRangeStop(handed_over); }).join();

    hipStream_t stream = nullptr;
    CHECK(hipStreamCreate(&stream));
    CHECK(roctxNameOsThread("named thread"));
    CHECK(roctxNameHipStream("named stream", stream));
    CHECK(hsa_iterate_agents(name_agent, nullptr));
    roctxRangePushA("never popped");
    hostile_kernel<<<1, 1, 0, stream>>>(job_of(1000, 1, nullptr));
    CHECK(hipStreamSynchronize(stream));
}
