// What the device really did, a line per kernel or copy, in SIM_DEVICE_LOG/<pid>.log.
#include "device.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *folder;
static int descriptor = -1;
static pid_t opened_by;

__attribute__((constructor)) static void read_folder(void) { folder = getenv("SIM_DEVICE_LOG"); }

// Only the engine thread logs. Lines are not buffered, so a killed process leaves all of them.
void device_log(const char *format, ...) {
    if (!folder) {
        return;
    }
    if (opened_by != getpid()) {
        char path[PATH_MAX];
        opened_by = getpid();
        (void)snprintf(path, sizeof path, "%s/%d.log", folder, opened_by);
        descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    }
    va_list values;
    va_start(values, format);
    vdprintf(descriptor, format, values);
    va_end(values);
}
