// Host-trap PC sampling, offered if SIM_DEVICE_SAMPLING is set. This plays the driver and ROCr's
// trap handler. A sample is at its kernel's first instruction, and its execution mask is the tag.
#include "device.h"

#include <errno.h>
#include <stdlib.h>

enum { QUERY, CREATE, DESTROY, START, STOP };
enum { HOST_TRAP = 1, MICROSECONDS = 0, LEAST_INTERVAL = 10, MOST_INTERVAL = 1000000 };

struct offer {
    uint64_t interval, least, most, flags;
    uint32_t method, unit;
};

struct request {
    struct offer *offers;
    uint32_t count, operation, gpu_id, trace_id;
};

struct sample {
    uint64_t pc, exec_mask;
    uint32_t place[8];
    uint64_t time, packet;
};

struct sample_buffers {
    // The top bit says which of the two is being filled.
    uint64_t next;
    uint32_t capacity, reserved;
    struct {
        uint32_t written, watermark;
        uint64_t signal;
    } halves[2];
    uint64_t padding[2];
    struct sample samples[];
};

static struct session {
    uint64_t interval_ns;
    bool is_started;
    struct sample_buffers **trap_memory;
} sessions[MAX_GPUS];

bool sampling_is_offered(void) { return getenv("SIM_DEVICE_SAMPLING") != NULL; }

void sampling_set_trap_memory(const struct kfd_ioctl_set_trap_handler_args *args) {
    sessions[args->gpu_id - FIRST_GPU_ID].trap_memory = (void *)args->tma_addr;
}

int sampling_ioctl(void *args) {
    struct request *request = args;
    struct session *session = &sessions[request->gpu_id - FIRST_GPU_ID];
    switch (request->operation) {
    case QUERY:
        if (request->count > 0 && request->offers) {
            *request->offers =
                (struct offer){0, LEAST_INTERVAL, MOST_INTERVAL, 0, HOST_TRAP, MICROSECONDS};
        }
        request->count = 1;
        return 0;
    case CREATE:
        if (session->interval_ns || request->offers->method != HOST_TRAP) {
            return EINVAL;
        }
        session->interval_ns = request->offers->interval * 1000;
        request->trace_id = 1;
        return 0;
    case DESTROY:
        session->interval_ns = 0;
        return 0;
    default:
        __atomic_store_n(&session->is_started, request->operation == START, __ATOMIC_RELEASE);
        return session->interval_ns ? 0 : EINVAL;
    }
}

void sampling_see(const struct queue *queue, struct running_kernel *kernel, uint64_t now) {
    const struct session *session = &sessions[queue->gpu];
    if (!__atomic_load_n(&session->is_started, __ATOMIC_ACQUIRE)) {
        return;
    }
    struct sample_buffers *buffers = *session->trap_memory;
    uint64_t time =
        (kernel->last_sample_ns ? kernel->last_sample_ns : kernel->start_ns) + session->interval_ns;
    for (; time <= now && time < kernel->end_ns; time += session->interval_ns) {
        uint64_t half = buffers->next >> 63;
        uint64_t index = buffers->next++ & INT64_MAX;
        if (index < buffers->capacity) {
            buffers->samples[half * buffers->capacity + index] = (struct sample){
                .pc = kernel->entry,
                .exec_mask = kernel->tag,
                .time = gpu_ticks(time),
                .packet = (uint64_t)queue->doorbell << 32 | kernel->slot,
            };
            buffers->halves[half].written++;
        }
        kernel->last_sample_ns = time;
    }
}
