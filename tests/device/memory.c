// GPU memory is the process's own memory. Only pinned host memory has two addresses.
#include "device.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct range {
    uint64_t gpu_address, host_address, bytes, handle;
    // A bit for each GPU that it is mapped on.
    uint32_t mapped_on;
    uint32_t gpu, flags;
};

// In the order of their addresses.
static struct range *ranges;
static size_t range_count;
static uint64_t last_handle;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t count_up_to(uint64_t address) {
    size_t low = 0;
    for (size_t high = range_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].gpu_address <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// All zeroes if nothing is allocated there.
static struct range range_at(uint64_t address) {
    struct range found = {0};
    pthread_mutex_lock(&lock);
    size_t count = count_up_to(address);
    if (count > 0 && address - ranges[count - 1].gpu_address < ranges[count - 1].bytes) {
        found = ranges[count - 1];
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static struct range *range_with(uint64_t handle) {
    for (size_t i = 0; i < range_count; i++) {
        if (ranges[i].handle == handle) {
            return &ranges[i];
        }
    }
    return NULL;
}

static int remember(struct range range) {
    pthread_mutex_lock(&lock);
    struct range *more = realloc(ranges, (range_count + 1) * sizeof range);
    if (more) {
        ranges = more;
        size_t place = count_up_to(range.gpu_address);
        memmove(&ranges[place + 1], &ranges[place], (range_count++ - place) * sizeof range);
        ranges[place] = range;
    }
    pthread_mutex_unlock(&lock);
    return more ? 0 : ENOMEM;
}

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
    bool is_on_gpu = args->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    if (is_on_gpu && !state_take_memory(args->gpu_id - FIRST_GPU_ID, (int64_t)args->size)) {
        return ENOMEM;
    }
    args->handle = __atomic_add_fetch(&last_handle, 1, __ATOMIC_RELAXED);
    struct range range = {
        .gpu_address = args->va_addr,
        .host_address = args->va_addr,
        .bytes = args->size,
        .handle = args->handle,
        .gpu = args->gpu_id - FIRST_GPU_ID,
        .flags = args->flags,
    };
    if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
        range.host_address = args->mmap_offset;
    } else {
        args->mmap_offset = args->handle << 12;
        // The runtime reserves the addresses of device memory with no access.
        mprotect((void *)args->va_addr, args->size, PROT_READ | PROT_WRITE);
        // A real driver takes time to map much memory.
        for (uint64_t gib = 0; gib < args->size >> 30; gib++) {
            usleep(2000);
        }
    }
    return remember(range);
}

int memory_free(uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct range *range = range_with(handle);
    if (range) {
        if (range->flags & KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) {
            doorbells_unmapped(range->gpu);
        }
        if (range->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) {
            state_take_memory(range->gpu, -(int64_t)range->bytes);
        }
        memmove(range, range + 1, (size_t)(ranges + --range_count - range) * sizeof *range);
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

int memory_map(struct kfd_ioctl_map_memory_to_gpu_args *args, bool is_mapped) {
    const uint32_t *ids = (const uint32_t *)args->device_ids_array_ptr;
    pthread_mutex_lock(&lock);
    struct range *range = range_with(args->handle);
    for (uint32_t i = 0; range && i < args->n_devices; i++) {
        uint32_t bit = 1U << (ids[i] - FIRST_GPU_ID);
        range->mapped_on = is_mapped ? range->mapped_on | bit : range->mapped_on & ~bit;
    }
    pthread_mutex_unlock(&lock);
    args->n_success = args->n_devices;
    return 0;
}

void memory_map_virtual(uint64_t address, uint64_t bytes, bool is_mapped) {
    // No allocation has a handle as large as an address.
    memory_free(address);
    if (is_mapped) {
        mprotect((void *)address, bytes, PROT_READ | PROT_WRITE);
        remember((struct range){.gpu_address = address,
                                .host_address = address,
                                .bytes = bytes,
                                .handle = address,
                                .mapped_on = UINT32_MAX});
    }
}

void memory_note_file_mapping(void *address) {
    struct range range = range_at((uint64_t)address);
    if (range.flags & KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) {
        doorbells_mapped(range.gpu, address);
    }
}

bool memory_is_mapped(uint32_t gpu, uint64_t address) {
    return range_at(address).mapped_on >> gpu & 1;
}

bool memory_is_on_gpu(uint64_t address) {
    return range_at(address).flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
}

uint64_t memory_start_of(uint64_t address) { return range_at(address).gpu_address; }

void *host_address(uint64_t gpu_address) {
    struct range range = range_at(gpu_address);
    return (void *)(range.host_address + (gpu_address - range.gpu_address));
}
