// What the processes on one simulated host share, in the folder SIM_DEVICE_STATE: the memory that
// each holds, as the driver lists it in sysfs, and each GPU's size and clock. A test writes those.
#include "device.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_BUS = 0x43, FULL_SPEED_HERTZ = 1725000000 };

static uint64_t held[MAX_GPUS];

static uint64_t number_in(const char *path, uint64_t otherwise) {
    char text[32] = "";
    FILE *file = fopen(path, "re");
    if (!file) {
        return otherwise;
    }
    bool has_text = fgets(text, sizeof text, file) != NULL;
    (void)fclose(file);
    return has_text ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t of_gpu(uint32_t gpu, const char *file, uint64_t otherwise) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/sys/bus/pci/devices/0000:%02x:00.0/%s", FIRST_BUS + gpu,
                   file);
    return number_in(path, otherwise);
}

static uint64_t held_by_others(uint32_t gpu) {
    uint64_t sum = 0;
    DIR *processes = opendir("/sys/class/kfd/kfd/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        char path[PATH_MAX];
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        (void)snprintf(path, sizeof path, "/sys/class/kfd/kfd/proc/%d/vram_%u", pid,
                       FIRST_GPU_ID + gpu);
        bool is_alive = pid > 0 && (kill(pid, 0) == 0 || errno == EPERM);
        sum += is_alive && pid != getpid() ? number_in(path, 0) : 0;
    }
    if (processes) {
        closedir(processes);
    }
    return sum;
}

static void publish(uint32_t gpu) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/sys/class/kfd/kfd/proc/%d", getenv("SIM_DEVICE_STATE"),
                   getpid());
    mkdir(path, 0755);
    (void)snprintf(path, sizeof path, "/sys/class/kfd/kfd/proc/%d/vram_%u", getpid(),
                   FIRST_GPU_ID + gpu);
    FILE *file = fopen(path, "we");
    require(file != NULL, "cannot write in SIM_DEVICE_STATE");
    (void)fprintf(file, "%lu\n", held[gpu]);
    (void)fclose(file);
}

bool state_is_shared(void) { return getenv("SIM_DEVICE_STATE") != NULL; }

bool state_take_memory(uint32_t gpu, int64_t bytes) {
    if (!state_is_shared()) {
        return true;
    }
    uint64_t total = of_gpu(gpu, "mem_info_vram_total", UINT64_MAX);
    if (bytes > 0 && held[gpu] + held_by_others(gpu) + (uint64_t)bytes > total) {
        return false;
    }
    held[gpu] += (uint64_t)bytes;
    publish(gpu);
    return true;
}

uint64_t state_at_clock(uint32_t gpu, uint64_t duration_ns) {
    if (!state_is_shared()) {
        return duration_ns;
    }
    uint64_t hertz = of_gpu(gpu, "hwmon/hwmon3/freq1_input", FULL_SPEED_HERTZ);
    return (uint64_t)((double)duration_ns * FULL_SPEED_HERTZ / (double)hertz);
}
