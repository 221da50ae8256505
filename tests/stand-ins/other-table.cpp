// An HSA tool that gives the API table, as later tools see it, a major version that no ROCm has.
#include <cstdint>

extern "C" bool OnLoad(uint32_t *major_version) {
    *major_version = 99;
    return true;
}
