// A stand-in for librocprofiler-sdk-roctx. Like the real one with no tool loaded, it only keeps
// count, and never reads a message.
#include "roctx.h"

#include <atomic>
#include <unistd.h>

static thread_local int depth;
static std::atomic<uint64_t> last_range;

void roctxMarkA(const char * /*message*/) {}
int roctxRangePushA(const char * /*message*/) { return depth++; }
int roctxRangePop() { return depth == 0 ? -1 : --depth; }
uint64_t roctxRangeStartA(const char * /*message*/) { return ++last_range; }
void roctxRangeStop(uint64_t /*range*/) {}

int roctxProfilerPause(uint64_t /*thread*/) { return 0; }
int roctxProfilerResume(uint64_t /*thread*/) { return 0; }
int roctxNameOsThread(const char * /*name*/) { return 0; }
int roctxNameHsaAgent(const char * /*name*/, const void * /*agent*/) { return 0; }
int roctxNameHipStream(const char * /*name*/, const void * /*stream*/) { return 0; }

int roctxGetThreadId(uint64_t *thread) {
    *thread = gettid();
    return 0;
}
