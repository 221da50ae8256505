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

// memory.c
int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args);
int memory_free(uint64_t handle);
void *host_address(uint64_t gpu_address);

// log.c
__attribute__((format(printf, 1, 2))) void device_log(const char *format, ...);

enum { MAX_RUNNING = 8 };

struct running_kernel {
    uint64_t start_ns, end_ns, signal, tag;
    uint64_t entry, index, slot, last_sample_ns;
    uint64_t *total;
    uint32_t grid[3], scratch_bytes, lds_bytes;
    uint16_t workgroup[3];
};

struct queue {
    bool live, is_aql;
    uint32_t serial, gpu, doorbell;
    uint8_t *ring;
    uint64_t ring_bytes;
    uint64_t *read_index, *write_index;
    // AQL
    struct running_kernel running[MAX_RUNNING];
    uint32_t running_count;
    uint64_t next_index;
    bool awaiting_scratch;
    // SDMA
    uint64_t copy_start_ns, copy_end_ns, copy_bytes;
};

// engine.c
int queue_create(struct kfd_ioctl_create_queue_args *args);
int queue_destroy(uint32_t id);

// sharing.c: whether a kernel may start, and that the last has ended.
void gpu_claim(void);
void gpu_release(void);

// aql.c and sdma.c: each does what it can without waiting and says whether that was anything.
bool aql_step(struct queue *queue);
bool sdma_step(struct queue *queue);

// blit.c: does the work of ROCr's own copy kernels, if these are the arguments of one.
void blit_run(const void *arguments, uint32_t work_items);

// pm4.c: runs the commands that a vendor's packet points at.
void pm4_run(const struct queue *queue, const uint32_t *packet);

// profiling.c
struct profiling_command;
void profiling_run(uint32_t gpu, const struct profiling_command *command);
void profiling_see(uint32_t gpu, const struct running_kernel *kernel);

// sampling.c
enum { PC_SAMPLE_IOCTL = 0x85 };
bool sampling_is_offered(void);
int sampling_ioctl(void *args);
void sampling_set_trap_memory(const struct kfd_ioctl_set_trap_handler_args *args);
void sampling_see(const struct queue *queue, struct running_kernel *kernel, uint64_t now);
