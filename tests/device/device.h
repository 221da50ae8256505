// The simulated device: a preloaded library that stands where the amdgpu driver and the GPU
// would, so that the real ROCr and HIP run above it. It runs no shader code.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// The generated topology gives GPU `n` the id FIRST_GPU_ID + n.
enum { FIRST_GPU_ID = 1000, MAX_GPUS = 16 };

// clock.c
uint64_t now_ns(void);
uint64_t gpu_ticks(uint64_t boottime_ns);

// driver.c
int driver_ioctl(unsigned long request, void *args);

// events.c: each returns 0 or an errno value.
int event_create(struct kfd_ioctl_create_event_args *args);
int event_destroy(uint32_t id);
int event_set(uint32_t id);
int event_reset(uint32_t id);
int event_wait(struct kfd_ioctl_wait_events_args *args);
// Fires the process's memory event, for the page of this address.
void event_fault(uint32_t gpu, uint64_t address);

// smi.c
int smi_open(struct kfd_ioctl_smi_events_args *args);

// state.c: with a shared state, the device also faults, and has virtual memory.
bool state_is_shared(void);
// Says whether there was room. Negative bytes are given back.
bool state_take_memory(uint32_t gpu, int64_t bytes);
// How long a kernel takes at the GPU's present clock.
uint64_t state_at_clock(uint32_t gpu, uint64_t duration_ns);

// habits.c
extern struct habits {
    // Otherwise it takes a packet as soon as the write index covers it and its header is valid.
    bool waits_for_doorbell;
    // Signals are set at once, and slots are freed some time later.
    bool read_index_lags;
    // A queue's profiling bit is read only until its first kernel.
    bool latches_profiling;
    // The process does not wait for the runtime's threads as it exits.
    bool exits_at_once;
    // See late_writes.c.
    bool delays_writes;
    // A kernel starts when a GPU would have started it, however late the device's thread is.
    bool is_punctual;
} habits;
// Ends the process for a misuse that would spoil the results of a real GPU, or hang it.
void require(bool condition, const char *problem);

// memory.c
int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args);
int memory_free(uint64_t handle);
int memory_map(struct kfd_ioctl_map_memory_to_gpu_args *args, bool is_mapped);
void memory_map_virtual(uint64_t address, uint64_t bytes, bool is_mapped);
void memory_note_file_mapping(void *address);
bool memory_is_mapped(uint32_t gpu, uint64_t address);
bool memory_is_on_gpu(uint64_t address);
// Of the allocation that holds the address, or zero.
uint64_t memory_start_of(uint64_t address);
void *host_address(uint64_t gpu_address);

// code.c: null for a kernel that is in no code object, as ROCr's own are.
const char *code_kernel_name(uint64_t descriptor);

// log.c
__attribute__((format(printf, 1, 2))) void device_log(const char *format, ...);

enum { MAX_RUNNING = 8, PACKET_BYTES = 64 };

struct running_kernel {
    uint64_t start_ns, end_ns, signal, tag;
    uint64_t entry, index, slot, last_sample_ns;
    uint64_t *total;
    // Of a kernel of RCCL's, which has no end until its peers have come.
    struct meetings *meetings;
    // What it will fault on, or zero.
    uint64_t bad_address;
    const char *name;
    uint64_t copied_bytes;
    uint32_t grid[3], scratch_bytes, lds_bytes;
    uint16_t workgroup[3];
};

// The beginning of the area into which a GPU saves a queue's waves.
struct save_area {
    uint32_t offsets_and_sizes[6];
    int64_t *errors;
    uint32_t error_event;
};

struct queue {
    const struct save_area *save_area;
    bool live, is_aql;
    uint32_t serial, gpu, doorbell;
    uint8_t *ring;
    uint64_t ring_bytes;
    uint64_t *read_index, *write_index;
    // AQL
    struct running_kernel running[MAX_RUNNING];
    uint32_t running_count;
    uint64_t next_index;
    bool has_failed, awaiting_scratch, has_dispatched, is_profiling;
    // A copy of the ring, with each packet as it was when it became visible.
    uint8_t *first_seen;
    uint64_t seen_until, announced_until, frees_slots_at;
    // By slot: when its packet became visible. And when the last kernel ended.
    uint64_t *seen_ns, last_end_ns;
    // SDMA
    uint64_t copy_start_ns, copy_end_ns, copy_bytes;
};

// engine.c
int queue_create(struct kfd_ioctl_create_queue_args *args);
int queue_destroy(uint32_t id);
void engine_pause(bool is_paused);
// Afterwards, whoever waits for a signal that has already changed has been woken.
void engine_finish_step(void);
#define ENGINE_NAME "sim-device"

// exiting.c: called once the runtime has started, so that its handler runs before the runtime's.
void exiting_prepare(void);

// sharing.c: whether a kernel may start, and that the last has ended.
void gpu_claim(void);
void gpu_release(void);

// aql.c and sdma.c: each does what it can without waiting and says whether that was anything.
bool aql_step(struct queue *queue);
bool sdma_step(struct queue *queue);

// ring.c
void doorbells_mapped(uint32_t gpu, void *page);
void doorbells_unmapped(uint32_t gpu);
uint64_t doorbell_take(const struct queue *queue);
// Null until the device may take it.
const void *ring_next_packet(struct queue *queue);
void ring_look_again(struct queue *queue, uint64_t index);
// Says whether it freed any.
bool ring_free_slots(struct queue *queue, uint64_t until);

// late_writes.c
void late_writes_begin(struct queue *queue);
void late_writes_end(const struct queue *queue);
// Whether the packet at this offset in the ring has yet to arrive.
bool late_writes_hide(const struct queue *queue, uint64_t offset);

// blit.c: if this is a kernel that copies, does its work and returns the bytes.
uint64_t blit_run(const char *name, const void *arguments, uint32_t work_items);

// collectives.c: null for a kernel that is not RCCL's. The caller frees it.
struct meetings *collective_begin(const char *name, const void *kernel_arguments);
bool collective_is_over(struct meetings *meetings, uint64_t now);

// pm4.c: runs the commands that a vendor's packet points at.
void pm4_run(const struct queue *queue, const uint32_t *packet);

// The part of a GPU that a register is written in or read from. Either index may be EVERY.
struct target {
    uint32_t gpu, engine, instance;
};
enum { EVERY = 0xffff, ENGINES = 4 };

// counters.c and thread_trace.c: each ignores the registers of the other, and reads them as zero.
void counters_write(struct target target, uint32_t address, uint32_t value);
uint32_t counters_read(struct target target, uint32_t address);
void counters_see(uint32_t gpu, const struct running_kernel *kernel);
// The select register of the sequencer's first counter while it counts, or else zero.
uint32_t counters_first_of_sequencer(uint32_t gpu);
void thread_trace_write(struct target target, uint32_t address, uint32_t value);
uint32_t thread_trace_read(struct target target, uint32_t address);
void thread_trace_see(uint32_t gpu, const struct running_kernel *kernel);

// sampling.c
enum { PC_SAMPLE_IOCTL = 0x85 };
bool sampling_is_offered(void);
int sampling_ioctl(void *args);
void sampling_set_trap_memory(const struct kfd_ioctl_set_trap_handler_args *args);
void sampling_see(const struct queue *queue, struct running_kernel *kernel, uint64_t now);
