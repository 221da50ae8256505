// Stands in for a rocprofiler-sdk that makes intercept queues. Until it is started it passes
// packets on. Then each kernel gets a signal of the tool's, and a barrier after it carries any that
// it had.
#include "api_table.h"

#include <atomic>
#include <vector>

static table core, amd;
static std::atomic<bool> is_started;
static std::atomic<uint64_t> kernels_seen;

static packet barrier_with(hsa_signal_t completion) {
    packet barrier{};
    barrier.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
    barrier.completion_signal = completion;
    return barrier;
}

static void rewrite(const void *packets, uint64_t count, uint64_t /*index*/, void * /*data*/,
                    packet_writer *write) {
    if (!is_started) {
        write(packets, count);
        return;
    }
    std::vector<packet> rewritten;
    for (uint64_t index = 0; index < count; index++) {
        const packet &given = static_cast<const packet *>(packets)[index];
        packet &changed = rewritten.emplace_back(given);
        if (is_kernel(given)) {
            kernels_seen++;
            core.at<decltype(hsa_signal_create)>(SIGNAL_CREATE)(1, 0, nullptr,
                                                                &changed.completion_signal);
        }
        if (is_kernel(given) && given.completion_signal.handle != 0) {
            rewritten.push_back(barrier_with(given.completion_signal));
        }
    }
    write(rewritten.data(), rewritten.size());
}

static hsa_status_t create(hsa_agent_t gpu, uint32_t size, uint32_t kind, void *on_error,
                           void *data, uint32_t scratch, uint32_t lds, hsa_queue_t **queue) {
    const hsa_status_t status = amd.at<decltype(create)>(INTERCEPT_CREATE)(
        gpu, size, kind, on_error, data, scratch, lds, queue);
    if (status != HSA_STATUS_SUCCESS) {
        return status;
    }
    return amd.at<handler_registrar>(INTERCEPT_REGISTER)(*queue, rewrite, nullptr);
}

extern "C" {

void other_tool_start() { is_started = true; }

uint64_t other_tool_kernels() { return kernels_seen; }

bool OnLoad(root *tables) {
    core = *tables->core;
    amd = *tables->amd;
    tables->core->replace(QUEUE_CREATE, create);
    return true;
}
}
