// The functions of the real libroctx64, and of the stand-in for librocprofiler-sdk-roctx.
#pragma once

#include <cstdint>

extern "C" {
void roctxMarkA(const char *message);
int roctxRangePushA(const char *message);
int roctxRangePop();
uint64_t roctxRangeStartA(const char *message);
void roctxRangeStop(uint64_t range);

// Only in librocprofiler-sdk-roctx.
int roctxProfilerPause(uint64_t thread);
int roctxProfilerResume(uint64_t thread);
int roctxGetThreadId(uint64_t *thread);
int roctxNameOsThread(const char *name);
int roctxNameHsaAgent(const char *name, const void *agent);
int roctxNameHipStream(const char *name, const void *stream);
}
