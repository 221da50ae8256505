// loads_late LIBRARY: opens that copy of HIP with dlopen, calls it at once, and again in a fork.
#include "workload.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    CHECK(library == nullptr);
    auto *error_name = reinterpret_cast<const char *(*)(int)>(dlsym(library, "hipGetErrorName"));
    error_name(0);
    pause_at("loaded");
    const pid_t child = fork();
    error_name(child == 0 ? 1 : 2);
    if (child == 0) {
        _exit(0);
    }
    waitpid(child, nullptr, 0);
}
