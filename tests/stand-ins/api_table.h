// As much of ROCr's API table as the stand-ins for other tools need. It holds from ROCm 6.1 on.
#pragma once

#include <array>
#include <cstdint>
#include <hsa/hsa.h>

struct table {
    std::array<uint32_t, 4> version;
    std::array<void *, 125> entries;

    template <typename Function> Function *at(size_t index) const {
        return reinterpret_cast<Function *>(entries[index]);
    }

    template <typename Function> void replace(size_t index, Function *function) {
        entries[index] = reinterpret_cast<void *>(function);
    }
};

struct root {
    std::array<uint32_t, 4> version;
    table *core, *amd;
};

enum core_entry : size_t {
    QUEUE_CREATE = 7,
    QUEUE_DESTROY = 9,
    FIRST_LOAD_WRITE_INDEX = 13,
    FIRST_CAS_WRITE_INDEX = 17,
    FIRST_ADD_WRITE_INDEX = 21,
    SIGNAL_CREATE = 37,
    FIRST_SIGNAL_LOAD = 39,
    SIGNAL_STORE_RELAXED = 41,
    SIGNAL_STORE_RELEASE = 42,
    FIRST_SIGNAL_WAIT = 43,
    SIGNAL_SILENT_STORE_RELAXED = 102,
};
enum amd_entry : size_t {
    ASYNC_COPY = 15,
    ASYNC_COPY_ON_ENGINE = 16,
    INTERCEPT_CREATE = 37,
    INTERCEPT_REGISTER = 38
};

enum { FORMAT_CLUSTER_DISPATCH = 3 };

using packet = hsa_kernel_dispatch_packet_t;
using packet_writer = void(const void *, uint64_t);
using packet_handler = void(const void *, uint64_t, uint64_t, void *, packet_writer *);
using handler_registrar = hsa_status_t(hsa_queue_t *, packet_handler *, void *);

inline bool is_kernel(const packet &it) {
    return static_cast<uint8_t>(it.header) == HSA_PACKET_TYPE_KERNEL_DISPATCH;
}
