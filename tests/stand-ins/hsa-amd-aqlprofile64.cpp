// Stands in for aqlprofile's second interface, on a gfx906. Its packets are for the simulated
// device. It refuses what the real library's header forbids, and ends the process on a stale
// handle.
#include "profiling.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <hsa/hsa.h>
#include <hsa/hsa_ven_amd_aqlprofile.h>
#include <map>
#include <mutex>
#include <string>
#include <vector>

struct agent_info {
    const char *target;
    uint32_t dies, engines, compute_units, arrays_per_engine;
};
struct event {
    uint32_t instance, id, flags, block;
};
template <typename Item> struct profile {
    uint64_t agent;
    const Item *items;
    uint32_t count;
};
struct code_object {
    uint64_t id, address, bytes, agent;
    uint32_t flags;
};
using packet = std::array<uint32_t, 16>;
using parameter = std::array<uint32_t, 2>;
using allocator = hsa_status_t(void **, uint64_t, uint32_t, void *);
using freer = void(void *, void *);
using copier = hsa_status_t(void *, const void *, size_t, void *);

namespace {

constexpr hsa_status_t OK = HSA_STATUS_SUCCESS;
constexpr hsa_status_t INVALID = HSA_STATUS_ERROR_INVALID_ARGUMENT;
constexpr uint64_t AGENT = 0xa6e47;
constexpr uint32_t FOR_DEVICE = 1;
constexpr uint32_t FOR_BOTH = 3;

struct block {
    const char *name;
    uint32_t id, instances, counters, last_event;
};
constexpr std::array<block, 3> BLOCKS{{{"GRBM", HSA_VEN_AMD_AQLPROFILE_BLOCK_NAME_GRBM, 1, 2, 38},
                                       {"SQ", HSA_VEN_AMD_AQLPROFILE_BLOCK_NAME_SQ, 1, 8, 298},
                                       {"TCC", HSA_VEN_AMD_AQLPROFILE_BLOCK_NAME_TCC, 16, 4, 255}}};

const block *block_of(const event &wanted) {
    const auto *found = std::find_if(BLOCKS.begin(), BLOCKS.end(), [&](const block &it) {
        return it.id == wanted.block && wanted.instance < it.instances &&
               wanted.id <= it.last_event;
    });
    return found == BLOCKS.end() ? nullptr : found;
}

struct session {
    allocator *allocate;
    freer *free;
    copier *copy;
    void *data;
    std::vector<void *> owned;
    profiling_command start;
    uint32_t engines;

    template <typename T> T *make(uint64_t count, uint32_t access) {
        void *memory = nullptr;
        if (allocate(&memory, count * sizeof(T), access, data) != OK) {
            return nullptr;
        }
        return static_cast<T *>(owned.emplace_back(memory));
    }

    // As with the real one, the header and the signal are the caller's to fill in.
    packet packet_for(uint32_t operation) {
        constexpr uint32_t WORDS = sizeof(profiling_command) / 4;
        auto *command = make<profiling_command>(1, FOR_BOTH);
        *command = start;
        command->header = 3U << 30 | (WORDS - 2) << 16 | 0x10 << 8;
        command->magic = PROFILING_MAGIC;
        command->operation = operation;
        const auto address = reinterpret_cast<uint64_t>(command);
        packet made{
            1U << 16 | HSA_PACKET_TYPE_INVALID,   0xc0023f00,       static_cast<uint32_t>(address),
            static_cast<uint32_t>(address >> 32), WORDS | 1U << 23, 10};
        made[14] = 0xdead;
        return made;
    }
};

std::mutex lock;
// It outlives the handlers that run at exit.
std::map<uint64_t, session> &sessions() {
    static auto *all = new std::map<uint64_t, session>;
    return *all;
}

session &open_session(uint64_t *handle, const session &made) {
    static uint64_t last_handle;
    const std::lock_guard guard(lock);
    *handle = ++last_handle;
    return sessions()[*handle] = made;
}

session &session_of(uint64_t handle) {
    const std::lock_guard guard(lock);
    return sessions().at(handle);
}

void close_session(uint64_t handle) {
    const session &it = session_of(handle);
    for (void *memory : it.owned) {
        it.free(memory, it.data);
    }
    const std::lock_guard guard(lock);
    sessions().erase(handle);
}

uint32_t node_of(uint64_t agent) {
    uint32_t node = UINT32_MAX;
    hsa_agent_get_info({agent}, HSA_AGENT_INFO_NODE, &node);
    return node;
}

} // namespace

extern "C" {

hsa_status_t aqlprofile_register_agent(uint64_t *agent, const agent_info *info) {
    *agent = AGENT;
    const bool is_known = strcmp(info->target, "gfx906") == 0 && info->dies == 1 &&
                          info->engines == 4 && info->compute_units == 60;
    return is_known ? OK : HSA_STATUS_ERROR;
}

hsa_status_t aqlprofile_get_pmc_info(const profile<event> *asked, uint32_t attribute, void *value) {
    if (asked->agent != AGENT) {
        return INVALID;
    }
    if (attribute == HSA_VEN_AMD_AQLPROFILE_INFO_BLOCK_COUNTERS && asked->count > 0 &&
        block_of(*asked->items) != nullptr) {
        *static_cast<uint32_t *>(value) = block_of(*asked->items)->counters;
        return OK;
    }
    auto *query = static_cast<hsa_ven_amd_aqlprofile_id_query_t *>(value);
    for (const block &it : BLOCKS) {
        if (attribute == HSA_VEN_AMD_AQLPROFILE_INFO_BLOCK_ID &&
            strcmp(it.name, query->name) == 0) {
            *query = {query->name, it.id, it.instances};
            return OK;
        }
    }
    return HSA_STATUS_ERROR;
}

hsa_status_t aqlprofile_validate_pmc_event(uint64_t agent, const event *asked, bool *is_valid) {
    *is_valid = block_of(*asked) != nullptr;
    return agent == AGENT ? OK : INVALID;
}

hsa_status_t aqlprofile_pmc_create_packets(uint64_t *handle, packet *packets, profile<event> asked,
                                           allocator *allocate, freer *free, copier *copy,
                                           void *data) {
    std::map<std::pair<uint32_t, uint32_t>, uint32_t> used;
    const bool fits = std::all_of(asked.items, asked.items + asked.count, [&](const event &it) {
        return block_of(it) != nullptr && ++used[{it.block, it.instance}] <= block_of(it)->counters;
    });
    if (asked.agent != AGENT || !fits) {
        return INVALID;
    }
    session &it = open_session(handle, {allocate, free, copy, data, {}, {}, 0});
    auto *counters = it.make<counter>(asked.count, FOR_BOTH);
    std::transform(asked.items, asked.items + asked.count, counters, [](const event &each) {
        return counter{each.instance, each.id, each.flags, each.block, 0};
    });
    it.start.buffer = reinterpret_cast<uint64_t>(counters);
    it.start.count = asked.count;
    for (const uint32_t operation : {COUNT_START, COUNT_STOP, COUNT_READ}) {
        *packets++ = it.packet_for(operation);
    }
    return OK;
}

hsa_status_t aqlprofile_pmc_iterate_data(uint64_t handle,
                                         hsa_status_t (*take)(event, uint64_t, uint64_t, void *),
                                         void *data) {
    const profiling_command &start = session_of(handle).start;
    for (uint64_t index = 0; index < start.count; index++) {
        const counter &it = reinterpret_cast<const counter *>(start.buffer)[index];
        take({it.instance, it.event, it.flags, it.block}, index, it.value, data);
    }
    return OK;
}

void aqlprofile_pmc_delete_packets(uint64_t handle) { close_session(handle); }

hsa_status_t aqlprofile_att_create_packets(uint64_t *handle, packet *packets,
                                           profile<parameter> asked, allocator *allocate,
                                           freer *free, copier *copy, void *data) {
    enum { TARGET_CU = 0, ENGINES = 5, SIMDS = 8, BYTES = 10, PERIOD = 241, COUNTER = 242 };
    std::map<uint32_t, uint32_t> given{{TARGET_CU, 0}, {ENGINES, 0}, {SIMDS, 0},
                                       {BYTES, 0},     {PERIOD, 0},  {COUNTER, 0}};
    const size_t known = given.size();
    std::for_each(asked.items, asked.items + asked.count,
                  [&](const parameter &it) { given[it[0]] = it[1]; });
    if (given.size() != known || given[TARGET_CU] > 15 || given[SIMDS] > 15 || given[BYTES] == 0) {
        return INVALID;
    }
    session &it = open_session(handle, {allocate, free, copy, data, {}, {}, given[ENGINES] & 0xf});
    it.start.node = node_of(asked.agent);
    it.start.count = given[BYTES] / sizeof(trace_record);
    it.start.buffer = reinterpret_cast<uint64_t>(it.make<trace_record>(it.start.count, FOR_DEVICE));
    it.start.status = it.make<trace_status>(1, FOR_BOTH);
    it.start.record = {RECORD_SETTINGS, given[TARGET_CU], given[SIMDS], given[COUNTER]};
    packets[0] = it.packet_for(TRACE_START);
    packets[1] = it.packet_for(TRACE_STOP);
    return it.start.buffer != 0 ? OK : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t aqlprofile_att_codeobj_marker(packet *marker, uint64_t *handle, code_object code,
                                           allocator *allocate, freer *free, void *data) {
    session &it = open_session(handle, {allocate, free, nullptr, data, {}, {}, 0});
    it.start.node = node_of(code.agent);
    it.start.record = {RECORD_MARK, code.id, code.address, code.bytes};
    *marker = it.packet_for(TRACE_MARK);
    return code.id != 0 ? OK : INVALID;
}

hsa_status_t aqlprofile_att_iterate_data(uint64_t handle,
                                         hsa_status_t (*take)(uint32_t, void *, uint64_t, void *),
                                         void *data) {
    const session &it = session_of(handle);
    std::vector<trace_record> records(it.start.status->used);
    const uint64_t bytes = records.size() * sizeof(trace_record);
    it.copy(records.data(), reinterpret_cast<void *>(it.start.buffer), bytes, it.data);
    for (uint32_t engine = 0; engine < 32; engine++) {
        if ((it.engines >> engine & 1) != 0) {
            take(engine, records.data(), bytes, data);
        }
    }
    return it.start.status->is_full != 0 ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : OK;
}

void aqlprofile_att_delete_packets(uint64_t handle) { close_session(handle); }
}
