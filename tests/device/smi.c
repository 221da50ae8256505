// The driver's event descriptors, and the functions by which a workload makes things happen.
#include "device.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_LINES = 4096, MAX_LINE_BYTES = 96, POLL_US = 200 };

struct line {
    uint32_t gpu, length;
    char text[MAX_LINE_BYTES];
};

struct client {
    int socket;
    uint32_t gpu, lines_seen;
};

static struct line lines[MAX_LINES];
static uint32_t line_count, client_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// A reader may have a table of descriptors of its own, so its lines come from a thread that shares
// it.
static void *serve(void *argument) {
    struct client client = *(struct client *)argument;
    free(argument);
    for (uint64_t mask = 0; recv(client.socket, &mask, sizeof mask, MSG_DONTWAIT) != 0;) {
        while (mask && client.lines_seen < __atomic_load_n(&line_count, __ATOMIC_ACQUIRE)) {
            const struct line *line = &lines[client.lines_seen++];
            uint64_t event = strtoul(line->text, NULL, 16);
            bool is_wanted = event == 0 || event > 64 || mask >> (event - 1) & 1;
            if (line->gpu == client.gpu && is_wanted) {
                send(client.socket, line->text, line->length, MSG_NOSIGNAL | MSG_DONTWAIT);
            }
        }
        usleep(POLL_US);
    }
    close(client.socket);
    return NULL;
}

int smi_open(struct kfd_ioctl_smi_events_args *args) {
    int ends[2];
    if (args->gpuid - FIRST_GPU_ID >= MAX_GPUS) {
        return EINVAL;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) {
        return errno;
    }
    args->anon_fd = (uint32_t)ends[0];
    // Otherwise nothing will happen, and no thread need disturb the test.
    if (state_is_shared()) {
        pthread_t server;
        struct client *client = malloc(sizeof *client);
        *client = (struct client){ends[1], args->gpuid - FIRST_GPU_ID, line_count};
        pthread_create(&server, NULL, serve, client);
        pthread_detach(server);
        __atomic_add_fetch(&client_count, 1, __ATOMIC_RELEASE);
    }
    return 0;
}

EXPORT uint32_t sim_readers(void) { return __atomic_load_n(&client_count, __ATOMIC_ACQUIRE); }

EXPORT void sim_tell(uint32_t gpu, const char *text, uint32_t length) {
    pthread_mutex_lock(&lock);
    require(line_count < MAX_LINES && length < MAX_LINE_BYTES,
            "too many events, or too long a one");
    lines[line_count] = (struct line){.gpu = gpu, .length = length};
    memcpy(lines[line_count].text, text, length);
    __atomic_add_fetch(&line_count, 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

// It stops every queue for so long. As in some drivers, the restore's line ends with a NUL.
EXPORT void sim_evict(uint32_t microseconds) {
    char text[MAX_LINE_BYTES];
    engine_pause(true);
    int length = snprintf(text, sizeof text, "9 %lu -%d %x 1\n", now_ns(), getpid(), FIRST_GPU_ID);
    sim_tell(0, text, (uint32_t)length);
    usleep(microseconds / 2);
    length = snprintf(text, sizeof text, "a %lu -%d %x R\n", now_ns(), getpid(), FIRST_GPU_ID);
    sim_tell(0, text, (uint32_t)length);
    usleep(microseconds / 2);
    length = snprintf(text, sizeof text, "a %lu -%d %x ", now_ns(), getpid(), FIRST_GPU_ID);
    sim_tell(0, text, (uint32_t)length + 1);
    engine_pause(false);
}
