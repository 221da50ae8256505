// An HSA tool that changes the version of the API table, as later tools see it. With
// OTHER_TABLE=7.1 it has the step of ROCm 7.1, which cannot be installed, and otherwise a major
// version that none has.
#include <cstdint>
#include <cstdlib>
#include <string_view>

struct version {
    uint32_t major, bytes, step, reserved;
};

struct root {
    version own;
    version *core, *amd;
};

extern "C" bool OnLoad(root *tables) {
    const char *wanted = secure_getenv("OTHER_TABLE");
    if (wanted != nullptr && std::string_view(wanted) == "7.1") {
        tables->amd->step = 8;
    } else {
        tables->own.major = 99;
    }
    return true;
}
