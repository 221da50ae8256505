// The packet processor of a compute queue.
#include "device.h"
#include "job.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_KERNEL_NS = 2000, INSUFFICIENT_SCRATCH = 1, APERTURE_VIOLATION = 1 << 5 };
enum { ADDRESS_BITS = 47 };
enum { ENTRY_OFFSET_WORD = 2 };
enum { FORMAT_INDIRECT_BUFFER = 1, FORMAT_BARRIER_VALUE = 2, FORMAT_CLUSTER_DISPATCH = 3 };
// The low bits of a signal's handle.
enum { HINTS = 0x3f, HINTS_ON_TIMES = 3 << 4, HINT_NO_TIMES = 2 << 4 };

// A barrier of AMD's own, which HIP uses on MI200 and later.
struct barrier_value {
    uint16_t header;
    uint8_t format, reserved[5];
    hsa_signal_t signal;
    int64_t value, mask;
    uint32_t condition;
};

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
    return __atomic_load_n(&((amd_signal_t *)(signal.handle & ~(uint64_t)HINTS))->value,
                           __ATOMIC_ACQUIRE);
}

static void add_to_signal(amd_signal_t *signal, int64_t amount) {
    // Read first: the owner may destroy the signal as soon as its value changes.
    uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
    __atomic_add_fetch(&signal->value, amount, __ATOMIC_RELEASE);
    if (event) {
        event_set(event);
    }
}

static bool is_profiling(struct queue *queue) {
    bool is_set = descriptor_of(queue)->queue_properties & AMD_QUEUE_PROPERTIES_ENABLE_PROFILING;
    if (!habits.latches_profiling || !queue->has_dispatched) {
        queue->is_profiling = is_set;
    }
    return queue->is_profiling;
}

static void complete(struct queue *queue, uint64_t handle, uint64_t start, uint64_t end) {
    amd_signal_t *signal = (amd_signal_t *)(handle & ~(uint64_t)HINTS);
    if (!signal) {
        return;
    }
    require(memory_is_mapped(queue->gpu, handle), "a signal lies in memory that is not mapped");
    if (is_profiling(queue) && (handle & HINTS_ON_TIMES) != HINT_NO_TIMES) {
        signal->start_ts = gpu_ticks(start);
        signal->end_ts = gpu_ticks(end);
    }
    add_to_signal(signal, -1);
}

// As on a GPU, a packet keeps its slot until it is complete.
static bool release_slots(struct queue *queue, const struct running_kernel *oldest) {
    return ring_free_slots(queue, oldest ? oldest->index : queue->next_index);
}

static void log_kernel(const struct queue *queue, const struct running_kernel *kernel) {
    device_log("kernel %u %u %lu %lu %lu %u %u %u %u %u %u %u %u %lu %s\n", queue->gpu,
               queue->serial, kernel->start_ns, kernel->end_ns, kernel->tag, kernel->grid[0],
               kernel->grid[1], kernel->grid[2], kernel->workgroup[0], kernel->workgroup[1],
               kernel->workgroup[2], kernel->scratch_bytes, kernel->lds_bytes, kernel->copied_bytes,
               kernel->name ?: "-");
}

// The queue runs nothing more, and the kernel never finishes.
static void fail(struct queue *queue, uint64_t address) {
    queue->has_failed = true;
    if (address >> ADDRESS_BITS) {
        __atomic_store_n(queue->save_area->errors, APERTURE_VIOLATION, __ATOMIC_RELEASE);
        event_set(queue->save_area->error_event);
    } else {
        event_fault(queue->gpu, address);
    }
}

static bool is_released(const struct running_kernel *kernel, uint64_t now) {
    return kernel->meetings ? collective_is_over(kernel->meetings, now)
                            : *(volatile uint64_t *)kernel->total == JOB_RELEASED;
}

static bool finish_kernels(struct queue *queue, uint64_t now) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        sampling_see(queue, &queue->running[i], now);
        struct running_kernel kernel = queue->running[i];
        if (kernel.end_ns > JOB_UNTIL_RELEASED && is_released(&kernel, now)) {
            free(kernel.meetings);
            kernel.end_ns = now_ns();
            now = kernel.end_ns;
        }
        if (kernel.end_ns <= now && kernel.bad_address && !queue->has_failed) {
            fail(queue, kernel.bad_address);
        }
        if (kernel.end_ns > now || queue->has_failed) {
            queue->running[kept++] = kernel;
            continue;
        }
        counters_see(queue->gpu, &kernel);
        thread_trace_see(queue->gpu, &kernel);
        if (kernel.total) {
            *kernel.total += kernel.tag;
        }
        log_kernel(queue, &kernel);
        queue->last_end_ns = kernel.end_ns;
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
        // The runtime may change the packet while the queue is stopped for it.
        ring_look_again(queue, queue->next_index);
    } else if (bytes_per_item > descriptor->scratch_wave64_lane_byte_size) {
        // ROCr 6.1 sizes the memory for the packet at the read index, so that must catch up first.
        if (*queue->read_index != queue->next_index) {
            return false;
        }
        queue->awaiting_scratch = true;
        add_to_signal((amd_signal_t *)descriptor->queue_inactive_signal.handle,
                      INSUFFICIENT_SCRATCH);
    }
    return !queue->awaiting_scratch;
}

static void start_kernel(struct queue *queue, const hsa_kernel_dispatch_packet_t *packet) {
    const char *name = code_kernel_name(packet->kernel_object);
    uint64_t copied_bytes = 0;
    struct job job = {0};
    if (packet->kernarg_address) {
        memcpy(&job, packet->kernarg_address, sizeof job.magic);
    }
    if (job.magic == JOB_MAGIC) {
        memcpy(&job, packet->kernarg_address, sizeof job);
    } else {
        job.duration_ns = DEFAULT_KERNEL_NS;
        copied_bytes = blit_run(name, packet->kernarg_address, packet->grid_size_x);
    }
    is_profiling(queue);
    queue->has_dispatched = true;
    gpu_claim();
    uint64_t now = now_ns();
    if (habits.is_punctual) {
        uint64_t seen = queue->seen_ns[queue->next_index % (queue->ring_bytes / PACKET_BYTES)];
        now = seen > queue->last_end_ns ? seen : queue->last_end_ns;
    }
    struct meetings *meetings = collective_begin(name, packet->kernarg_address);
    if (meetings) {
        job.duration_ns = JOB_UNTIL_RELEASED;
    } else if (job.duration_ns == JOB_UNTIL_RELEASED) {
        *(uint64_t *)host_address((uint64_t)job.total) = JOB_BEGUN;
    } else {
        job.duration_ns = state_at_clock(queue->gpu, job.duration_ns * slowdown);
    }
    bool faults = state_is_shared() && !memory_is_mapped(queue->gpu, (uint64_t)job.total);
    const uint64_t *descriptor = (const uint64_t *)packet->kernel_object;
    queue->running[queue->running_count++] = (struct running_kernel){
        .start_ns = now,
        .end_ns = now + job.duration_ns,
        .signal = packet->completion_signal.handle,
        .tag = job.tag,
        .name = name,
        .copied_bytes = copied_bytes,
        .entry = job.tag ? packet->kernel_object + descriptor[ENTRY_OFFSET_WORD] : 0,
        .index = queue->next_index,
        .slot = queue->next_index % (queue->ring_bytes / PACKET_BYTES),
        .total = job.total ? host_address((uint64_t)job.total) : NULL,
        .meetings = meetings,
        .bad_address = faults ? (uint64_t)job.total : 0,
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

static bool value_barrier_is_open(const struct barrier_value *packet) {
    if (!packet->signal.handle) {
        return true;
    }
    int64_t value = signal_value(packet->signal) & packet->mask;
    switch (packet->condition) {
    case HSA_SIGNAL_CONDITION_EQ:
        return value == packet->value;
    case HSA_SIGNAL_CONDITION_NE:
        return value != packet->value;
    case HSA_SIGNAL_CONDITION_LT:
        return value < packet->value;
    default:
        return value >= packet->value;
    }
}

// Says whether the packet, which is no kernel, has done all that it does.
static bool run_at_once(struct queue *queue, uint8_t type, const void *packet) {
    if (type != HSA_PACKET_TYPE_VENDOR_SPECIFIC) {
        return barrier_is_open(packet, type == HSA_PACKET_TYPE_BARRIER_AND);
    }
    const struct barrier_value *vendors = packet;
    if (vendors->format == FORMAT_INDIRECT_BUFFER) {
        pm4_run(queue, packet);
    }
    return vendors->format != FORMAT_BARRIER_VALUE || value_barrier_is_open(vendors);
}

// The extended packet of gfx1250 counts clusters of workgroups where the usual one has its grid.
static hsa_kernel_dispatch_packet_t as_usual_dispatch(hsa_kernel_dispatch_packet_t packet) {
    uint32_t counts = packet.grid_size_y;
    uint32_t sizes = packet.grid_size_z;
    packet.grid_size_x *= (sizes & 0xff) * packet.workgroup_size_x;
    packet.grid_size_y = (counts & 0xffff) * (sizes >> 8 & 0xff) * packet.workgroup_size_y;
    packet.grid_size_z = (counts >> 16) * (sizes >> 16 & 0xff) * packet.workgroup_size_z;
    return packet;
}

static bool take_packet(struct queue *queue) {
    const hsa_kernel_dispatch_packet_t *packet = ring_next_packet(queue);
    if (!packet) {
        return false;
    }
    uint8_t type = (uint8_t)packet->header;
    uint32_t may_overlap = packet->header >> HSA_PACKET_HEADER_BARRIER & 1 ? 0 : MAX_RUNNING - 1;
    if (queue->running_count > may_overlap) {
        return false;
    }
    uint64_t signal = 0;
    if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
        if (!has_scratch(queue, packet->private_segment_size)) {
            return false;
        }
        start_kernel(queue, packet);
    } else if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
               (uint8_t)packet->setup == FORMAT_CLUSTER_DISPATCH) {
        hsa_kernel_dispatch_packet_t usual = as_usual_dispatch(*packet);
        start_kernel(queue, &usual);
    } else if (run_at_once(queue, type, packet)) {
        signal = packet->completion_signal.handle;
    } else {
        return false;
    }
    queue->next_index++;
    release_slots(queue, queue->running_count > 0 ? queue->running : NULL);
    uint64_t now = now_ns();
    if (signal) {
        device_log("barrier %u %u %lu %lu 0\n", queue->gpu, queue->serial, now, now);
    }
    complete(queue, signal, now, now);
    return true;
}

bool aql_step(struct queue *queue) {
    if (queue->has_failed) {
        return false;
    }
    uint64_t now = now_ns();
    bool finished = queue->running_count > 0 && finish_kernels(queue, now);
    bool took = !queue->has_failed && take_packet(queue);
    bool freed = release_slots(queue, queue->running_count > 0 ? queue->running : NULL);
    // Sleeping would stretch a short kernel to the length of a timer tick.
    bool about_to_finish = queue->running_count > 0 && queue->running[0].end_ns < now + spin_ns;
    return finished || took || freed || about_to_finish;
}
