// Stands in for a rocprofiler-sdk that keeps a virtual write index. Until it is started it passes
// calls on. Then it hands out slots itself, and writes the queue's own index only at a doorbell of
// the hardware kind. It holds each kernel's signal one higher until it has seen the kernel end.
#include "api_table.h"

#include <atomic>
#include <cstdlib>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <unistd.h>

namespace {

struct state {
    std::recursive_mutex lock;
    bool is_started = false;
    uint64_t kernels_seen = 0;
    // The virtual write index of each queue.
    std::map<const hsa_queue_t *, uint64_t> queues;
    std::list<hsa_signal_t> held;
};

table core;
// Set if it is to wrap write indices and doorbells only as it is started.
table *untouched;
// It outlives the handlers that run at exit.
state &tool = *new state;

amd_queue_t *descriptor_of(const hsa_queue_t *queue) {
    return reinterpret_cast<amd_queue_t *>(const_cast<hsa_queue_t *>(queue));
}

amd_signal_t *body_of(hsa_signal_t signal) {
    return reinterpret_cast<amd_signal_t *>(signal.handle);
}

hsa_status_t create(hsa_agent_t gpu, uint32_t size, uint32_t kind, void *on_error, void *data,
                    uint32_t scratch, uint32_t lds, hsa_queue_t **queue) {
    const hsa_status_t status = core.at<decltype(create)>(QUEUE_CREATE)(gpu, size, kind, on_error,
                                                                        data, scratch, lds, queue);
    const std::lock_guard guard(tool.lock);
    if (status == HSA_STATUS_SUCCESS) {
        tool.queues[*queue] = 0;
    }
    return status;
}

hsa_status_t destroy(hsa_queue_t *queue) {
    {
        const std::lock_guard guard(tool.lock);
        tool.queues.erase(queue);
    }
    return core.at<decltype(destroy)>(QUEUE_DESTROY)(queue);
}

template <size_t Entry> uint64_t add(const hsa_queue_t *queue, uint64_t count) {
    const std::lock_guard guard(tool.lock);
    if (!tool.is_started) {
        return core.at<decltype(add<Entry>)>(Entry)(queue, count);
    }
    return (tool.queues[queue] += count) - count;
}

template <size_t Entry> uint64_t load(const hsa_queue_t *queue) {
    const std::lock_guard guard(tool.lock);
    return tool.is_started ? tool.queues[queue] : core.at<decltype(load<Entry>)>(Entry)(queue);
}

void hold(packet &kernel) {
    tool.kernels_seen++;
    if (kernel.completion_signal.handle == 0) {
        core.at<decltype(hsa_signal_create)>(SIGNAL_CREATE)(1, 0, nullptr,
                                                            &kernel.completion_signal);
    }
    __atomic_add_fetch(&body_of(kernel.completion_signal)->value, 1, __ATOMIC_ACQ_REL);
    tool.held.push_back(kernel.completion_signal);
}

// Returns the queue's new write index.
uint64_t publish(const hsa_queue_t *queue, uint64_t virtual_index) {
    amd_queue_t *descriptor = descriptor_of(queue);
    uint64_t index = descriptor->write_dispatch_id;
    for (; index < virtual_index && index - descriptor->read_dispatch_id < queue->size; index++) {
        packet &next = static_cast<packet *>(queue->base_address)[index % queue->size];
        const auto type = static_cast<uint8_t>(__atomic_load_n(&next.header, __ATOMIC_ACQUIRE));
        if (type == HSA_PACKET_TYPE_INVALID) {
            break;
        }
        if (is_kernel(next)) {
            hold(next);
        }
    }
    __atomic_store_n(&descriptor->write_dispatch_id, index, __ATOMIC_RELEASE);
    return index;
}

template <size_t Entry> void store(hsa_signal_t signal, hsa_signal_value_t value) {
    std::unique_lock guard(tool.lock);
    for (const auto &[queue, virtual_index] : tool.queues) {
        if (tool.is_started && queue->doorbell_signal.handle == signal.handle &&
            body_of(signal)->kind == AMD_SIGNAL_KIND_DOORBELL) {
            value = static_cast<hsa_signal_value_t>(publish(queue, virtual_index)) - 1;
        }
    }
    guard.unlock();
    core.at<decltype(store<Entry>)>(Entry)(signal, value);
}

void let_finished_kernels_go() {
    for (;; usleep(100)) {
        const std::lock_guard guard(tool.lock);
        tool.held.remove_if([](hsa_signal_t signal) {
            const bool has_ended = __atomic_load_n(&body_of(signal)->value, __ATOMIC_ACQUIRE) <= 1;
            if (has_ended) {
                hsa_signal_subtract_screlease(signal, 1);
            }
            return has_ended;
        });
    }
}

template <size_t... Offsets>
void replace_adds(table &in, std::index_sequence<Offsets...> /*each*/) {
    (in.replace(FIRST_ADD_WRITE_INDEX + Offsets, add<FIRST_ADD_WRITE_INDEX + Offsets>), ...);
}

void interpose(table &entries) {
    entries.replace(FIRST_LOAD_WRITE_INDEX, load<FIRST_LOAD_WRITE_INDEX>);
    entries.replace(FIRST_LOAD_WRITE_INDEX + 1, load<FIRST_LOAD_WRITE_INDEX + 1>);
    replace_adds(entries, std::make_index_sequence<4>());
    entries.replace(SIGNAL_STORE_RELAXED, store<SIGNAL_STORE_RELAXED>);
    entries.replace(SIGNAL_STORE_RELEASE, store<SIGNAL_STORE_RELEASE>);
}

} // namespace

extern "C" {

void other_tool_start() {
    if (untouched != nullptr) {
        interpose(*untouched);
    }
    const std::lock_guard guard(tool.lock);
    for (auto &[queue, virtual_index] : tool.queues) {
        virtual_index = descriptor_of(queue)->write_dispatch_id;
    }
    tool.is_started = true;
    std::thread(let_finished_kernels_go).detach();
}

uint64_t other_tool_kernels() {
    const std::lock_guard guard(tool.lock);
    return tool.kernels_seen;
}

bool OnLoad(root *tables) {
    table &entries = *tables->core;
    core = entries;
    entries.replace(QUEUE_CREATE, create);
    entries.replace(QUEUE_DESTROY, destroy);
    if (getenv("OTHER_TOOL_IS_LATE") != nullptr) {
        untouched = &entries;
    } else {
        interpose(entries);
    }
    return true;
}
}
