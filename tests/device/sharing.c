// Processes that name one file in SIM_DEVICE_SHARED take turns, a kernel at a time.
#include "device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

static const char *path;
static int descriptor = -1;
static uint32_t running;

__attribute__((constructor)) static void read_path(void) { path = getenv("SIM_DEVICE_SHARED"); }

void gpu_claim(void) {
    if (path && running++ == 0) {
        descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        flock(descriptor, LOCK_EX);
    }
}

void gpu_release(void) {
    if (path && --running == 0) {
        close(descriptor);
        // Or this process would have it again before one that waits has woken.
        usleep(20);
    }
}
