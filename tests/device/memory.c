// GPU memory is the process's own memory. Only pinned host memory has two addresses.
#include "device.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct pinned {
    uint64_t gpu_address, host_address, bytes, handle;
    struct pinned *next;
};

static struct pinned *pinned_ranges;
static uint64_t last_handle;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
    args->handle = __atomic_add_fetch(&last_handle, 1, __ATOMIC_RELAXED);
    if (!(args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) {
        args->mmap_offset = args->handle << 12;
        // The runtime reserves the addresses of device memory with no access.
        mprotect((void *)args->va_addr, args->size, PROT_READ | PROT_WRITE);
        // A real driver takes time to map much memory.
        for (uint64_t gib = 0; gib < args->size >> 30; gib++) {
            usleep(2000);
        }
    } else if (args->va_addr != args->mmap_offset) {
        struct pinned *range = malloc(sizeof *range);
        if (!range) {
            return ENOMEM;
        }
        pthread_mutex_lock(&lock);
        *range = (struct pinned){args->va_addr, args->mmap_offset, args->size, args->handle,
                                 pinned_ranges};
        pinned_ranges = range;
        pthread_mutex_unlock(&lock);
    }
    return 0;
}

int memory_free(uint64_t handle) {
    pthread_mutex_lock(&lock);
    for (struct pinned **link = &pinned_ranges; *link; link = &(*link)->next) {
        struct pinned *range = *link;
        if (range->handle == handle) {
            *link = range->next;
            free(range);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

void *host_address(uint64_t gpu_address) {
    uint64_t address = gpu_address;
    pthread_mutex_lock(&lock);
    for (const struct pinned *range = pinned_ranges; range; range = range->next) {
        if (gpu_address - range->gpu_address < range->bytes) {
            address = range->host_address + (gpu_address - range->gpu_address);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return (void *)address;
}
