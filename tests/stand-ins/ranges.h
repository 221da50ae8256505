// The marks and ranges of both ROCTx stand-ins. Like the real ones with no tool loaded, they only
// keep count, and never read a message.
#pragma once

#include "roctx.h"

#include <atomic>

// NOLINTBEGIN(misc-definitions-in-headers): each library includes this once, to export these.
static thread_local int depth;
static std::atomic<uint64_t> last_range;

void roctxMarkA(const char * /*message*/) {}
int roctxRangePushA(const char * /*message*/) { return depth++; }
int roctxRangePop() { return depth == 0 ? -1 : --depth; }
uint64_t roctxRangeStartA(const char * /*message*/) { return ++last_range; }
void roctxRangeStop(uint64_t /*range*/) {}
// NOLINTEND(misc-definitions-in-headers)
