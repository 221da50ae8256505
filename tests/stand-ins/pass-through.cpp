// An HSA tool that makes intercept queues and does nothing with them: the least that any such tool
// costs. It knows the API table of ROCm 6.3 alone.
#include <array>
#include <cstdint>
#include <hsa/hsa.h>

using writer = void (*)(const void *, uint64_t);
using handler = void (*)(const void *, uint64_t, uint64_t, void *, writer);

struct table {
    std::array<uint32_t, 4> version;
    std::array<void *, 64> entries;
};

struct root {
    std::array<uint32_t, 4> version;
    table *core, *amd;
};

constexpr size_t QUEUE_CREATE = 7, INTERCEPT_CREATE = 37, INTERCEPT_REGISTER = 38;
static table amd;

static void pass(const void *packets, uint64_t count, uint64_t /*index*/, void * /*data*/,
                 writer write) {
    write(packets, count);
}

static hsa_status_t create(hsa_agent_t gpu, uint32_t size, uint32_t kind, void *on_error,
                           void *data, uint32_t scratch, uint32_t lds, hsa_queue_t **queue) {
    const hsa_status_t status = reinterpret_cast<decltype(create) *>(amd.entries[INTERCEPT_CREATE])(
        gpu, size, kind, on_error, data, scratch, lds, queue);
    using registrar = hsa_status_t (*)(hsa_queue_t *, handler, void *);
    return status != HSA_STATUS_SUCCESS
               ? status
               : reinterpret_cast<registrar>(amd.entries[INTERCEPT_REGISTER])(*queue, pass,
                                                                              nullptr);
}

extern "C" bool OnLoad(root *tables) {
    amd = *tables->amd;
    tables->core->entries[QUEUE_CREATE] = reinterpret_cast<void *>(create);
    return true;
}
