// The driver's files: device nodes become memory files, and sysfs is read from SIM_DEVICE_ROOT.
#include "device.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

// The runtime closes and duplicates descriptors, so a device is known by its file's size.
enum { KFD_SIZE = 0x6b6664, RENDER_SIZE = 0x647269 };

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int open_device(off_t size) {
    int descriptor = memfd_create("sim-device", MFD_CLOEXEC);
    return descriptor >= 0 && ftruncate(descriptor, size) == 0 ? descriptor : -1;
}

static bool is_device(int descriptor, off_t size) {
    struct stat status;
    return descriptor >= 0 && fstat(descriptor, &status) == 0 && status.st_nlink == 0 &&
           status.st_size == size;
}

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
    bool is_state = starts_with(path, "/sys/class/kfd/kfd/proc") ||
                    starts_with(path, "/sys/bus/pci/devices/0000:4");
    if (is_state && state_is_shared()) {
        (void)snprintf(buffer, PATH_MAX, "%s%s", getenv("SIM_DEVICE_STATE"), path);
        return buffer;
    }
    if (!starts_with(path, "/sys/devices/virtual/kfd") && !starts_with(path, "/sys/class/kfd") &&
        !starts_with(path, "/sys/module/amdgpu")) {
        return path;
    }
    (void)snprintf(buffer, PATH_MAX, "%s%s", getenv("SIM_DEVICE_ROOT"), path);
    return buffer;
}

EXPORT int open(const char *path, int flags, ...) {
    if (strcmp(path, "/dev/kfd") == 0) {
        return open_device(KFD_SIZE);
    }
    if (starts_with(path, "/dev/dri/renderD")) {
        return open_device(RENDER_SIZE);
    }
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    char buffer[PATH_MAX];
    return openat(AT_FDCWD, redirect(path, buffer), flags, mode);
}
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORT FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    return REAL(fopen)(redirect(path, buffer), mode);
}
EXPORT FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));

EXPORT DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return REAL(opendir)(redirect(path, buffer));
}

// RCCL looks at the topology's files so before it opens them.
EXPORT int stat(const char *restrict path, struct stat *restrict status) {
    char buffer[PATH_MAX];
    return (int)syscall(SYS_newfstatat, AT_FDCWD, redirect(path, buffer), status, 0);
}

// Debian's rocminfo asks lsmod whether the driver is loaded.
EXPORT FILE *popen(const char *command, const char *modes) {
    bool asks_for_driver = strcmp(command, "lsmod | grep amdgpu") == 0;
    return REAL(popen)(asks_for_driver ? "echo amdgpu" : command, modes);
}

EXPORT int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *args = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE || !is_device(descriptor, KFD_SIZE)) {
        return (int)syscall(SYS_ioctl, descriptor, request, args);
    }
    int error = driver_ioctl(request, args);
    if (error) {
        errno = error;
    }
    return error ? -1 : 0;
}

EXPORT void *mmap(void *address, size_t bytes, int access, int flags, int descriptor,
                  off_t offset) {
    if (!is_device(descriptor, KFD_SIZE) && !is_device(descriptor, RENDER_SIZE)) {
        return (void *)syscall(SYS_mmap, address, bytes, access, flags, descriptor, offset);
    }
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *mapping = (void *)syscall(SYS_mmap, address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    memory_note_file_mapping(mapping);
    return mapping;
}
EXPORT void *mmap64(void *address, size_t bytes, int access, int flags, int descriptor,
                    off_t offset) __attribute__((alias("mmap")));
