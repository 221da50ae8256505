// The few libdrm calls that ROCr makes. A device handle is a descriptor of its own, plus one.
#include "device.h"

#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <xf86drm.h>

EXPORT int drmOpenRender(int minor) {
    (void)minor;
    return open("/dev/dri/renderD128", O_RDWR, 0);
}

EXPORT int amdgpu_device_initialize(int fd, uint32_t *major_version, uint32_t *minor_version,
                                    amdgpu_device_handle *device_handle) {
    *major_version = 3;
    *minor_version = 49;
    *device_handle = (amdgpu_device_handle)(intptr_t)(fcntl(fd, F_DUPFD_CLOEXEC, 0) + 1);
    return 0;
}

EXPORT int amdgpu_device_deinitialize(amdgpu_device_handle device_handle) {
    (void)device_handle;
    return 0;
}

EXPORT int amdgpu_device_get_fd(amdgpu_device_handle device_handle) {
    return (int)(intptr_t)device_handle - 1;
}

EXPORT int amdgpu_query_gpu_info(amdgpu_device_handle dev, struct amdgpu_gpu_info *info) {
    (void)dev;
    memset(info, 0, sizeof *info);
    info->family_id = AMDGPU_FAMILY_AI;
    info->gpu_counter_freq = 100000;
    return 0;
}

EXPORT const char *amdgpu_get_marketing_name(amdgpu_device_handle dev) {
    (void)dev;
    return "Simulated gfx906";
}

// The rest are for virtual memory. Only the addresses that are mapped matter, not the buffers.

EXPORT int amdgpu_bo_import(amdgpu_device_handle dev, enum amdgpu_bo_handle_type type,
                            uint32_t shared_handle, struct amdgpu_bo_import_result *output) {
    (void)type;
    (void)shared_handle;
    *output = (struct amdgpu_bo_import_result){.buf_handle = (amdgpu_bo_handle)dev};
    return 0;
}

EXPORT int amdgpu_bo_export(amdgpu_bo_handle buf_handle, enum amdgpu_bo_handle_type type,
                            uint32_t *shared_handle) {
    (void)buf_handle;
    (void)type;
    *shared_handle = 1;
    return 0;
}

EXPORT int amdgpu_bo_free(amdgpu_bo_handle buf_handle) {
    (void)buf_handle;
    return 0;
}

EXPORT int amdgpu_bo_va_op(amdgpu_bo_handle bo, uint64_t offset, uint64_t size, uint64_t addr,
                           uint64_t flags, uint32_t ops) {
    (void)bo;
    (void)offset;
    (void)flags;
    memory_map_virtual(addr, size, ops != AMDGPU_VA_OP_UNMAP);
    return 0;
}

EXPORT int drmCommandWriteRead(int fd, unsigned long drmCommandIndex, void *data,
                               unsigned long size) {
    (void)fd;
    (void)data;
    (void)size;
    return drmCommandIndex == DRM_AMDGPU_GEM_MMAP ? 0 : -EINVAL;
}
