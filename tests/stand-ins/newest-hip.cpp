// Stands in for the newest HIP. It loads above the shim, and turns the calls of a real, older HIP
// into those that the newest would make. NEWEST_HIP lists its habits:
//
//   swaps      reserves slots by compare-and-swap, and first with a stale index
//   hints      puts hints in the signal handles of packets, one of which asks for no times
//   plain      arms, reads and awaits signals without the runtime
//   clusters   launches kernels with the extended packet of gfx1250
//   reads      reads a batch's last slot back, and ends the job if a signal has appeared there
//   rings      rings the doorbell of a copy engine in place of each copy, and moves no bytes
//   hides      makes copies as with `rings` but with no doorbell, and turns kernels into barriers
#include "api_table.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <sched.h>

namespace {

table core;

bool has_habit(const char *word) {
    const char *habits = getenv("NEWEST_HIP");
    return habits != nullptr && strstr(habits, word) != nullptr;
}

// This thread's latest reservation, from the first slot for which it has not rung.
thread_local struct {
    const hsa_queue_t *queue;
    uint64_t next, end;
    bool is_batch;
} reserved;

amd_signal_t *body_of(hsa_signal_t signal) {
    return reinterpret_cast<amd_signal_t *>(signal.handle);
}

packet &slot_of(const hsa_queue_t *queue, uint64_t index) {
    return static_cast<packet *>(queue->base_address)[index % queue->size];
}

uint64_t swap_until_reserved(const hsa_queue_t *queue, uint64_t count) {
    const auto load = core.at<decltype(hsa_queue_load_write_index_relaxed)>(FIRST_LOAD_WRITE_INDEX);
    const auto swap = core.at<decltype(hsa_queue_cas_write_index_relaxed)>(FIRST_CAS_WRITE_INDEX);
    for (uint64_t expected = load(queue) - 1;;) {
        const uint64_t found = swap(queue, expected, expected + count);
        if (found == expected) {
            return found;
        }
        expected = found;
    }
}

template <size_t Entry> uint64_t add(const hsa_queue_t *queue, uint64_t count) {
    const uint64_t first = has_habit("swaps") ? swap_until_reserved(queue, count)
                                              : core.at<decltype(add<Entry>)>(Entry)(queue, count);
    reserved = {queue, first, first + count, count > 1};
    return first;
}

// The runtime sizes scratch memory by the usual packet, and clusters hold only whole workgroups.
void make_extended(packet &kernel) {
    const std::array<uint32_t, 3> items{kernel.grid_size_x, kernel.grid_size_y, kernel.grid_size_z};
    const std::array<uint32_t, 3> size{kernel.workgroup_size_x, kernel.workgroup_size_y,
                                       kernel.workgroup_size_z};
    std::array<uint32_t, 3> groups{};
    for (size_t axis = 0; axis < 3; axis++) {
        groups[axis] = items[axis] / size[axis];
        if (items[axis] % size[axis] != 0 || groups[axis] > UINT16_MAX) {
            return;
        }
    }
    if (kernel.private_segment_size == 0) {
        const uint32_t width = groups[0] % 2 == 0 ? 2 : 1;
        kernel.grid_size_x = groups[0] / width;
        kernel.grid_size_y = groups[1] | groups[2] << 16;
        kernel.grid_size_z = width | 1 << 8 | 1 << 16;
        kernel.reserved2 = 0;
        kernel.setup = static_cast<uint16_t>(FORMAT_CLUSTER_DISPATCH | kernel.setup << 8);
        kernel.header &= 0xff00;
    }
}

void modernize(packet &it) {
    // The value is binary, and no times are wanted.
    constexpr uint64_t HINTS = 1 << 3 | 2 << 4;
    if (has_habit("hints") && it.completion_signal.handle != 0) {
        it.completion_signal.handle |= is_kernel(it) ? HINTS : 1 << 3;
    }
    if (has_habit("hides") && is_kernel(it)) {
        const auto header =
            static_cast<uint16_t>((it.header & 0xff00) | HSA_PACKET_TYPE_BARRIER_AND);
        const hsa_signal_t completion = it.completion_signal;
        it = packet{};
        it.header = header;
        it.completion_signal = completion;
    }
    if (has_habit("clusters") && is_kernel(it)) {
        make_extended(it);
    }
}

template <size_t Entry> void ring(hsa_signal_t doorbell, hsa_signal_value_t value) {
    const hsa_queue_t *queue = reserved.queue;
    const auto last = static_cast<uint64_t>(value);
    // Only the shim, by holding the packets back, makes it safe to change them this late.
    const uint64_t visible_until = reinterpret_cast<const amd_queue_t *>(queue)->write_dispatch_id;
    for (; reserved.next <= last && reserved.next < reserved.end; reserved.next++) {
        if (reserved.next >= visible_until) {
            modernize(slot_of(queue, reserved.next));
        }
    }
    const bool reads_back = has_habit("reads") && reserved.is_batch && last + 1 == reserved.end;
    const uint64_t own = reads_back ? slot_of(queue, last).completion_signal.handle : 0;
    core.at<decltype(ring<Entry>)>(Entry)(doorbell, value);
    if (reads_back && own == 0 && slot_of(queue, last).completion_signal.handle != 0) {
        (void)fputs("newest-hip: a signal has appeared in the last slot of a batch\n", stderr);
        abort();
    }
}

template <size_t Entry> void store(hsa_signal_t signal, hsa_signal_value_t value) {
    const bool is_doorbell = body_of(signal)->kind != AMD_SIGNAL_KIND_USER;
    if (is_doorbell && reserved.queue != nullptr && reserved.next < reserved.end) {
        ring<Entry>(signal, value);
    } else if (!is_doorbell && value == 1 && has_habit("plain")) {
        __atomic_store_n(&body_of(signal)->value, value, __ATOMIC_RELEASE);
    } else {
        core.at<decltype(store<Entry>)>(Entry)(signal, value);
    }
}

hsa_signal_value_t load(hsa_signal_t signal) {
    return __atomic_load_n(&body_of(signal)->value, __ATOMIC_ACQUIRE);
}

// The timeout is in nanoseconds, and a look takes about a thousand.
hsa_signal_value_t wait(hsa_signal_t signal, hsa_signal_condition_t condition,
                        hsa_signal_value_t wanted, uint64_t timeout, hsa_wait_state_t /*state*/) {
    for (uint64_t looks = 0;; looks++, sched_yield()) {
        const hsa_signal_value_t value = load(signal);
        const std::array<bool, 4> holds{value == wanted, value != wanted, value < wanted,
                                        value >= wanted};
        if (holds[condition] || looks > timeout / 1000) {
            return value;
        }
    }
}

// ROCr 7.2 makes no queue for a copy engine, and `newer-table` takes the stores to this doorbell.
hsa_signal_t copy_doorbell() {
    static amd_queue_t queue{};
    static amd_signal_t doorbell{};
    doorbell.kind = AMD_SIGNAL_KIND_DOORBELL;
    doorbell.queue_ptr = &queue;
    return {reinterpret_cast<uint64_t>(&doorbell)};
}

hsa_status_t copy(void * /*to*/, hsa_agent_t /*to_agent*/, const void * /*from*/,
                  hsa_agent_t /*from_agent*/, size_t /*bytes*/, uint32_t count,
                  const hsa_signal_t *awaited, hsa_signal_t done) {
    for (uint32_t i = 0; i < count; i++) {
        wait(awaited[i], HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_ACTIVE);
    }
    if (has_habit("rings")) {
        core.at<decltype(hsa_signal_store_screlease)>(SIGNAL_STORE_RELEASE)(copy_doorbell(), 0);
    }
    hsa_signal_subtract_screlease(done, 1);
    return HSA_STATUS_SUCCESS;
}

template <size_t... Offsets>
void replace_adds(table &in, std::index_sequence<Offsets...> /*each*/) {
    (in.replace(FIRST_ADD_WRITE_INDEX + Offsets, add<FIRST_ADD_WRITE_INDEX + Offsets>), ...);
}

} // namespace

extern "C" bool OnLoad(root *tables) {
    table &entries = *tables->core;
    core = entries;
    replace_adds(entries, std::make_index_sequence<4>());
    entries.replace(SIGNAL_STORE_RELAXED, store<SIGNAL_STORE_RELAXED>);
    entries.replace(SIGNAL_STORE_RELEASE, store<SIGNAL_STORE_RELEASE>);
    if (has_habit("plain")) {
        entries.replace(SIGNAL_SILENT_STORE_RELAXED, store<SIGNAL_SILENT_STORE_RELAXED>);
        for (size_t offset = 0; offset < 2; offset++) {
            entries.replace(FIRST_SIGNAL_LOAD + offset, load);
            entries.replace(FIRST_SIGNAL_WAIT + offset, wait);
        }
    }
    if (has_habit("rings") || has_habit("hides")) {
        tables->amd->replace(ASYNC_COPY, copy);
        tables->amd->replace(ASYNC_COPY_ON_ENGINE, copy);
    }
    return true;
}
