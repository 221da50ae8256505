// A stand-in for librocprofiler-sdk-roctx.
#include "ranges.h"

#include <unistd.h>

int roctxProfilerPause(uint64_t /*thread*/) { return 0; }
int roctxProfilerResume(uint64_t /*thread*/) { return 0; }
int roctxNameOsThread(const char * /*name*/) { return 0; }
int roctxNameHsaAgent(const char * /*name*/, const void * /*agent*/) { return 0; }
int roctxNameHipStream(const char * /*name*/, const void * /*stream*/) { return 0; }

int roctxGetThreadId(uint64_t *thread) {
    *thread = gettid();
    return 0;
}
