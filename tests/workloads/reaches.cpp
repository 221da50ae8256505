// reaches: calls hipGetErrorName once in each way that a program can reach a function, with the
// number of that way. It prints what dladdr says of the function.
#include "workload.h"

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

using error_name = const char *(*)(hipError_t);

// The loader fills this before any code runs.
static volatile error_name in_data = hipGetErrorName;

static void call(void *function, int way) {
    CHECK(function == nullptr);
    reinterpret_cast<error_name>(function)(static_cast<hipError_t>(way));
}

// As -fno-plt compiles a call.
static void *from_the_table() {
    void *function = nullptr;
    asm("mov hipGetErrorName@GOTPCREL(%%rip), %0" : "=r"(function));
    return function;
}

static void *from_hip() {
    using lookup = int (*)(const char *, void **, int, uint64_t, void *);
    const int version = 70200000;
    void *function = nullptr;
    auto *look_up = reinterpret_cast<lookup>(dlsym(RTLD_DEFAULT, "hipGetProcAddress"));
    CHECK(look_up("hipGetErrorName", &function, version, 0, nullptr));
    return function;
}

int main() {
    (void)hipGetErrorName(static_cast<hipError_t>(0));
    call(reinterpret_cast<void *>(in_data), 1);
    call(from_the_table(), 2);
    call(dlsym(RTLD_DEFAULT, "hipGetErrorName"), 3);
    call(dlvsym(RTLD_NEXT, "hipGetErrorName", "hip_4.2"), 4);
    call(from_hip(), 5);
    Dl_info found{};
    CHECK(dladdr(from_the_table(), &found) == 0);
    CHECK(found.dli_saddr != from_the_table() || from_the_table() != from_hip());
    printf("%s in %s\n", found.dli_sname, found.dli_fname);
}
