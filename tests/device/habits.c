// How awkward the device is. SIM_DEVICE_HABITS lists any of the words below. Hardware may have each
// of these habits, so a tool must work with all of them and with none.
#include "device.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct habits habits;

__attribute__((constructor)) static void read_habits(void) {
    const char *words = getenv("SIM_DEVICE_HABITS");
    if (words) {
        habits.waits_for_doorbell = strstr(words, "doorbell") != NULL;
        habits.read_index_lags = strstr(words, "lagging") != NULL;
        habits.latches_profiling = strstr(words, "latched") != NULL;
        habits.exits_at_once = strstr(words, "hasty") != NULL;
        habits.delays_writes = strstr(words, "posted") != NULL;
        habits.is_punctual = strstr(words, "punctual") != NULL;
    }
}

void require(bool condition, const char *problem) {
    if (!condition) {
        (void)fprintf(stderr, "simulated device: %s\n", problem);
        abort();
    }
}
