// HIP 7.2 races with itself when a program exits just after a wait: ROCr's handler thread is still
// freeing finished commands while HIP is torn down. On a busy host that ends a few runs in a
// hundred with a double free, with no tracer present. So the process lets that thread finish first,
// unless it has the habit `hasty`: the delay could hide a race of a tracer's own.
#include "device.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_WAIT_NS = 500000000, BETWEEN_LOOKS_US = 200 };

// The device's own thread does not count, since it polls.
static bool is_runnable(const char *thread) {
    char path[NAME_MAX + 32];
    char status[128] = "";
    (void)snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread);
    FILE *file = fopen(path, "re");
    if (file) {
        (void)fgets(status, sizeof status, file);
        (void)fclose(file);
    }
    bool is_busy = strstr(status, ") R ") || strstr(status, ") D ");
    return is_busy && !strstr(status, ENGINE_NAME);
}

static int runnable_threads(void) {
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    if (threads) {
        for (struct dirent *entry = readdir(threads); entry; entry = readdir(threads)) {
            count += entry->d_name[0] != '.' && is_runnable(entry->d_name);
        }
        closedir(threads);
    }
    return count;
}

static void wait_for_handlers(void) {
    if (!dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD)) {
        return;
    }
    engine_finish_step();
    uint64_t deadline = now_ns() + LONGEST_WAIT_NS;
    // The one that remains is this thread.
    while (runnable_threads() > 1 && now_ns() < deadline) {
        usleep(BETWEEN_LOOKS_US);
    }
}

void exiting_prepare(void) {
    if (!habits.exits_at_once) {
        (void)atexit(wait_for_handlers);
    }
}
