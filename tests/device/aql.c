// The packet processor of a compute queue.
#include "device.h"
#include "job.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { PACKET_BYTES = 64, DEFAULT_KERNEL_NS = 2000, INSUFFICIENT_SCRATCH = 1 };
enum { ENTRY_OFFSET_WORD = 2 };

static uint64_t slowdown = 1, spin_ns = 20000;

__attribute__((constructor)) static void read_settings(void) {
    const char *times = getenv("SIM_DEVICE_SLOWDOWN");
    const char *spin = getenv("SIM_DEVICE_SPIN_NS");
    slowdown = times ? strtoull(times, NULL, 10) : slowdown;
    spin_ns = spin ? strtoull(spin, NULL, 10) : spin_ns;
}

static amd_queue_t *descriptor_of(const struct queue *queue) {
    return (amd_queue_t *)((char *)queue->read_index - offsetof(amd_queue_t, read_dispatch_id));
}

static int64_t signal_value(hsa_signal_t signal) {
    return __atomic_load_n(&((amd_signal_t *)signal.handle)->value, __ATOMIC_ACQUIRE);
}

static void add_to_signal(amd_signal_t *signal, int64_t amount) {
    // Read first: the owner may destroy the signal as soon as its value changes.
    uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
    __atomic_add_fetch(&signal->value, amount, __ATOMIC_RELEASE);
    if (event) {
        event_set(event);
    }
}

static void complete(const struct queue *queue, uint64_t handle, uint64_t start, uint64_t end) {
    amd_signal_t *signal = (amd_signal_t *)handle;
    if (!signal) {
        return;
    }
    if (descriptor_of(queue)->queue_properties & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING) {
        signal->start_ts = gpu_ticks(start);
        signal->end_ts = gpu_ticks(end);
    }
    add_to_signal(signal, -1);
}

// As on a GPU, a packet keeps its slot until it is complete.
static void release_slots(struct queue *queue, const struct running_kernel *oldest) {
    uint64_t index = *queue->read_index;
    for (; index < (oldest ? oldest->index : queue->next_index); index++) {
        uint16_t *header = (uint16_t *)(queue->ring + index * PACKET_BYTES % queue->ring_bytes);
        __atomic_store_n(header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELAXED);
    }
    __atomic_store_n(queue->read_index, index, __ATOMIC_RELEASE);
}

static bool finish_kernels(struct queue *queue, uint64_t now) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        sampling_see(queue, &queue->running[i], now);
        struct running_kernel kernel = queue->running[i];
        if (kernel.end_ns > JOB_UNTIL_RELEASED &&
            *(volatile uint64_t *)kernel.total == JOB_RELEASED) {
            kernel.end_ns = now_ns();
            now = kernel.end_ns;
        }
        if (kernel.end_ns > now) {
            queue->running[kept++] = kernel;
            continue;
        }
        profiling_see(queue->gpu, &kernel);
        if (kernel.total) {
            *kernel.total += kernel.tag;
        }
        device_log("kernel %u %u %lu %lu %lu %u %u %u %u %u %u %u %u\n", queue->gpu, queue->serial,
                   kernel.start_ns, kernel.end_ns, kernel.tag, kernel.grid[0], kernel.grid[1],
                   kernel.grid[2], kernel.workgroup[0], kernel.workgroup[1], kernel.workgroup[2],
                   kernel.scratch_bytes, kernel.lds_bytes);
        uint32_t oldest = kept > 0 ? 0 : i + 1;
        release_slots(queue, oldest < queue->running_count ? &queue->running[oldest] : NULL);
        complete(queue, kernel.signal, kernel.start_ns, kernel.end_ns);
        gpu_release();
    }
    bool any = kept < queue->running_count;
    queue->running_count = kept;
    return any;
}

// A GPU stops the queue and asks the runtime for scratch memory when a kernel needs more.
static bool has_scratch(struct queue *queue, uint32_t bytes_per_item) {
    amd_queue_t *descriptor = descriptor_of(queue);
    if (queue->awaiting_scratch) {
        queue->awaiting_scratch = signal_value(descriptor->queue_inactive_signal) != 0;
    } else if (bytes_per_item > descriptor->scratch_wave64_lane_byte_size) {
        queue->awaiting_scratch = true;
        add_to_signal((amd_signal_t *)descriptor->queue_inactive_signal.handle,
                      INSUFFICIENT_SCRATCH);
    }
    return !queue->awaiting_scratch;
}

static void start_kernel(struct queue *queue, const hsa_kernel_dispatch_packet_t *packet) {
    struct job job = {0};
    if (packet->kernarg_address) {
        memcpy(&job, packet->kernarg_address, sizeof job.magic);
    }
    if (job.magic == JOB_MAGIC) {
        memcpy(&job, packet->kernarg_address, sizeof job);
    } else {
        job.duration_ns = DEFAULT_KERNEL_NS;
        blit_run(packet->kernarg_address, packet->grid_size_x);
    }
    gpu_claim();
    uint64_t now = now_ns();
    if (job.duration_ns == JOB_UNTIL_RELEASED) {
        *(uint64_t *)host_address((uint64_t)job.total) = JOB_BEGUN;
    } else {
        job.duration_ns *= slowdown;
    }
    const uint64_t *descriptor = (const uint64_t *)packet->kernel_object;
    queue->running[queue->running_count++] = (struct running_kernel){
        .start_ns = now,
        .end_ns = now + job.duration_ns,
        .signal = packet->completion_signal.handle,
        .tag = job.tag,
        .entry = job.tag ? packet->kernel_object + descriptor[ENTRY_OFFSET_WORD] : 0,
        .index = queue->next_index,
        .slot = queue->next_index % (queue->ring_bytes / PACKET_BYTES),
        .total = job.total ? host_address((uint64_t)job.total) : NULL,
        .grid = {packet->grid_size_x, packet->grid_size_y, packet->grid_size_z},
        .workgroup = {packet->workgroup_size_x, packet->workgroup_size_y, packet->workgroup_size_z},
        .scratch_bytes = packet->private_segment_size,
        .lds_bytes = packet->group_segment_size,
    };
}

static bool barrier_is_open(const hsa_barrier_and_packet_t *packet, bool needs_all) {
    uint32_t named = 0;
    uint32_t done = 0;
    for (int i = 0; i < 5; i++) {
        if (packet->dep_signal[i].handle) {
            named++;
            done += signal_value(packet->dep_signal[i]) == 0;
        }
    }
    return needs_all ? done == named : done > 0;
}

static bool take_packet(struct queue *queue) {
    uint64_t index = queue->next_index;
    void *packet = queue->ring + index * PACKET_BYTES % queue->ring_bytes;
    bool has_lapped = index - *queue->read_index >= queue->ring_bytes / PACKET_BYTES;
    if (has_lapped || index >= __atomic_load_n(queue->write_index, __ATOMIC_ACQUIRE)) {
        return false;
    }
    uint16_t header = __atomic_load_n((uint16_t *)packet, __ATOMIC_ACQUIRE);
    uint8_t type = (uint8_t)header;
    uint32_t may_overlap = header >> HSA_PACKET_HEADER_BARRIER & 1 ? 0 : MAX_RUNNING - 1;
    if (type == HSA_PACKET_TYPE_INVALID || queue->running_count > may_overlap) {
        return false;
    }
    uint64_t signal = 0;
    if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
        if (!has_scratch(queue, ((hsa_kernel_dispatch_packet_t *)packet)->private_segment_size)) {
            return false;
        }
        start_kernel(queue, packet);
    } else if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC ||
               barrier_is_open(packet, type == HSA_PACKET_TYPE_BARRIER_AND)) {
        signal = ((hsa_barrier_and_packet_t *)packet)->completion_signal.handle;
        if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC) {
            pm4_run(queue, packet);
        }
    } else {
        return false;
    }
    queue->next_index++;
    release_slots(queue, queue->running_count > 0 ? queue->running : NULL);
    uint64_t now = now_ns();
    complete(queue, signal, now, now);
    return true;
}

bool aql_step(struct queue *queue) {
    uint64_t now = now_ns();
    bool finished = queue->running_count > 0 && finish_kernels(queue, now);
    bool took = take_packet(queue);
    // Sleeping would stretch a short kernel to the length of a timer tick.
    bool about_to_finish = queue->running_count > 0 && queue->running[0].end_ns < now + spin_ns;
    return finished || took || about_to_finish;
}
