// Copies with the HSA API alone: in, out on a chosen engine where there is such a call, a
// rectangle, and two that share one signal. Prints whether the bytes came back.
#include "workload.h"

#include <algorithm>
#include <dlfcn.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

struct node {
    hsa_device_type_t type;
    hsa_agent_t agent;
    hsa_amd_memory_pool_t pool;
};

static hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *data) {
    bool may_allocate = false;
    CHECK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED,
                                       &may_allocate));
    static_cast<node *>(data)->pool = pool;
    return may_allocate ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static hsa_status_t take_agent(hsa_agent_t agent, void *data) {
    auto *wanted = static_cast<node *>(data);
    hsa_device_type_t type{};
    CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    wanted->agent = agent;
    return type == wanted->type ? hsa_amd_agent_iterate_memory_pools(agent, take_pool, data)
                                : HSA_STATUS_SUCCESS;
}

static void wait_then_set(hsa_signal_t signal, hsa_signal_value_t value) {
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
                                     HSA_WAIT_STATE_BLOCKED) != 0) {
    }
    hsa_signal_store_relaxed(signal, value);
}

int main() {
    constexpr size_t BYTES = 1 << 16;
    CHECK(hsa_init());
    node cpu{HSA_DEVICE_TYPE_CPU, {}, {}};
    node gpu{HSA_DEVICE_TYPE_GPU, {}, {}};
    hsa_iterate_agents(take_agent, &cpu);
    hsa_iterate_agents(take_agent, &gpu);
    void *host = nullptr;
    void *device = nullptr;
    CHECK(hsa_amd_memory_pool_allocate(cpu.pool, 2 * BYTES, 0, &host));
    CHECK(hsa_amd_memory_pool_allocate(gpu.pool, BYTES, 0, &device));
    CHECK(hsa_amd_agents_allow_access(1, &gpu.agent, nullptr, host));
    auto *input = static_cast<uint8_t *>(host);
    uint8_t *output = input + BYTES;
    std::fill(input, output, 7);
    hsa_signal_t done{};
    CHECK(hsa_signal_create(1, 0, nullptr, &done));

    CHECK(hsa_amd_memory_async_copy(device, gpu.agent, input, cpu.agent, BYTES, 0, nullptr, done));
    wait_then_set(done, 1);

    using on_engine = hsa_status_t(void *, hsa_agent_t, const void *, hsa_agent_t, size_t, uint32_t,
                                   const hsa_signal_t *, hsa_signal_t, uint32_t, bool);
    void *found = dlsym(RTLD_DEFAULT, "hsa_amd_memory_async_copy_on_engine");
    CHECK(found != nullptr
              ? reinterpret_cast<on_engine *>(found)(output, cpu.agent, device, gpu.agent, BYTES, 0,
                                                     nullptr, done, 1, false)
              : hsa_amd_memory_async_copy(output, cpu.agent, device, gpu.agent, BYTES, 0, nullptr,
                                          done));
    wait_then_set(done, 1);

    const hsa_pitched_ptr_t to{device, 256, BYTES};
    const hsa_pitched_ptr_t from{input, 256, BYTES};
    const hsa_dim3_t origin{0, 0, 0};
    const hsa_dim3_t range{128, 10, 1};
    CHECK(hsa_amd_memory_async_copy_rect(&to, &origin, &from, &origin, &range, gpu.agent,
                                         hsaHostToDevice, 0, nullptr, done));
    wait_then_set(done, 2);

    hsa_signal_t gate{};
    CHECK(hsa_signal_create(1, 0, nullptr, &gate));
    for (const size_t bytes : {100, 200}) {
        CHECK(
            hsa_amd_memory_async_copy(device, gpu.agent, input, cpu.agent, bytes, 1, &gate, done));
    }
    hsa_signal_store_screlease(gate, 0);
    wait_then_set(done, 0);

    puts(std::equal(input, output, output) ? "same" : "different");
    CHECK(hsa_amd_memory_pool_free(device));
    CHECK(hsa_shut_down());
}
