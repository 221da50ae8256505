// The ioctls of /dev/kfd, interface version 1.11, or 1.15 with virtual memory, or 1.16 with PC
// sampling.
#include "device.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

// These are newer than Debian 12's header.
enum { EXPORT_DMABUF_IOCTL = 0x24 };
struct export_dmabuf_args {
    uint64_t handle;
    uint32_t flags;
    int descriptor;
};

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
    const char *text = getenv("SIM_DEVICE_GPUS");
    uint32_t gpus = text ? (uint32_t)strtoul(text, NULL, 10) : 1;
    struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
    for (uint32_t gpu = 0; gpu < gpus && gpu < args->num_of_nodes; gpu++) {
        apertures[gpu] = (struct kfd_process_device_apertures){
            .lds_base = 1ULL << 48,
            .lds_limit = (1ULL << 48) + UINT32_MAX,
            .scratch_base = 2ULL << 48,
            .scratch_limit = (2ULL << 48) + UINT32_MAX,
            .gpuvm_base = 1ULL << 24,
            .gpuvm_limit = (1ULL << 47) - 1,
            .gpu_id = FIRST_GPU_ID + gpu,
        };
    }
    args->num_of_nodes = gpus;
    return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *args) {
    uint64_t now = now_ns();
    args->gpu_clock_counter = gpu_ticks(now);
    args->cpu_clock_counter = args->system_clock_counter = now;
    args->system_clock_freq = 1000000000;
    return 0;
}

static uint32_t minor_version(void) {
    if (sampling_is_offered()) {
        return 16;
    }
    return state_is_shared() ? 15 : 11;
}

// By number alone: the size of an ioctl's arguments grows from one ROCm release to the next.
int driver_ioctl(unsigned long request, void *args) {
    switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)args =
            (struct kfd_ioctl_get_version_args){1, minor_version()};
        return 0;
    case PC_SAMPLE_IOCTL:
        return sampling_ioctl(args);
    case _IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER):
        sampling_set_trap_memory(args);
        return 0;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        return get_apertures(args);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
        return get_clocks(args);
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
        return memory_allocate(args);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU):
        return memory_free(((struct kfd_ioctl_free_memory_of_gpu_args *)args)->handle);
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
        return memory_map(args, true);
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU):
        return memory_map(args, false);
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY):
        ((struct kfd_ioctl_get_available_memory_args *)args)->available = 16ULL << 30;
        return 0;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT):
        return event_create(args);
    case _IOC_NR(AMDKFD_IOC_DESTROY_EVENT):
        return event_destroy(*(uint32_t *)args);
    case _IOC_NR(AMDKFD_IOC_SET_EVENT):
        return event_set(*(uint32_t *)args);
    case _IOC_NR(AMDKFD_IOC_RESET_EVENT):
        return event_reset(*(uint32_t *)args);
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
        return event_wait(args);
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
        return queue_create(args);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
        return queue_destroy(*(uint32_t *)args);
    case _IOC_NR(AMDKFD_IOC_SMI_EVENTS):
        return smi_open(args);
    case EXPORT_DMABUF_IOCTL:
        ((struct export_dmabuf_args *)args)->descriptor = memfd_create("sim-buffer", MFD_CLOEXEC);
        return 0;
    case _IOC_NR(AMDKFD_IOC_SVM):
        return EPERM;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
        ((struct kfd_ioctl_set_xnack_mode_args *)args)->xnack_enabled = 0;
        return 0;
    default:
        return 0;
    }
}
