// The GPU's clock: 100 MHz, with an origin of its own, fast by SIM_DEVICE_SKEW_PPM.
#include "device.h"

#include <stdlib.h>
#include <time.h>

static const uint64_t ORIGIN_TICKS = 777000000000ULL;
static int64_t skew_ppm;

__attribute__((constructor)) static void read_skew(void) {
    const char *text = getenv("SIM_DEVICE_SKEW_PPM");
    skew_ppm = text ? strtol(text, NULL, 10) : 0;
}

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000ULL + (uint64_t)now.tv_nsec;
}

uint64_t gpu_ticks(uint64_t boottime_ns) {
    return ORIGIN_TICKS + (uint64_t)((__int128)boottime_ns * (1000000 + skew_ppm) / 10000000);
}
