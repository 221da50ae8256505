// Stands in for the thread trace decoder, on the simulated device's traces. A kernel has a wave on
// each chosen SIMD, which runs straight to its first s_endpgm. Each instruction takes as many
// cycles as the kernel's tag, one of them stalled, after two idle ones. It refuses to run as root.
#include "trace_format.h"

#include <array>
#include <linux/capability.h>
#include <string>
#include <sys/syscall.h>
#include <unistd.h>
#include <vector>

struct pc {
    uint64_t address, code_object;
};
using trace_source = uint64_t(uint8_t **, uint64_t *, void *);
using record_sink = uint32_t(uint32_t, void *, uint64_t, void *);
using disassembler = uint32_t(char *, uint64_t *, uint64_t *, pc, void *);

namespace {

enum status : uint32_t { SUCCESS, ERROR, OUT_OF_RESOURCES };
enum record_kind : uint32_t { GENERATION, OCCUPANCY, COUNTS, WAVE, INFO };

struct instruction {
    uint32_t category : 8, stall : 24;
    int32_t duration;
    int64_t time;
    pc place;
};
struct wave {
    uint8_t unit, simd, slot, contexts;
    std::array<uint32_t, 3> reserved;
    int64_t begin, end;
    size_t state_count, instruction_count;
    std::array<int32_t, 2> *states;
    instruction *instructions;
};
struct occupancy {
    pc place;
    uint64_t time;
    uint8_t reserved, unit, simd, slot;
    uint32_t starts;
};
struct counts {
    int64_t time;
    std::array<uint16_t, 4> events;
    uint8_t unit, bank;
};

bool is_privileged() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    return geteuid() == 0 || syscall(SYS_capget, &header, sets.data()) != 0 ||
           sets[0].permitted != 0;
}

// Empty if some instruction is not known.
std::vector<instruction> run(pc place, int32_t cycles, disassembler *disassemble, void *data) {
    std::vector<instruction> all;
    for (std::string text; text != "s_endpgm";) {
        uint64_t bytes = 0;
        // Too little at first, so that the caller must ask for more.
        uint64_t room = 4;
        uint32_t status = OUT_OF_RESOURCES;
        while (status == OUT_OF_RESOURCES) {
            text.resize(room);
            status = disassemble(text.data(), &bytes, &room, place, data);
        }
        if (status != SUCCESS) {
            return {};
        }
        text.resize(room);
        all.push_back({1, 1, cycles, static_cast<int64_t>(all.size()) * (cycles + 2) + 2, place});
        place.address += bytes;
    }
    return all;
}

void report(std::vector<instruction> all, const trace_record &settings, record_sink *take,
            void *data) {
    uint32_t not_stitched = 2;
    if (all.empty()) {
        take(INFO, &not_stitched, 1, data);
        return;
    }
    const auto unit = static_cast<uint8_t>(settings.first);
    const int64_t end = all.back().time + all.back().duration;
    std::array<int32_t, 2> executing{2, static_cast<int32_t>(end)};
    for (uint8_t simd = 0; simd < 4; simd++) {
        wave made{unit, simd, 0, 0, {}, 0, end, 1, all.size(), &executing, all.data()};
        std::array<occupancy, 2> edges{{{all[0].place, 0, 0, unit, simd, 0, 1},
                                        {{}, static_cast<uint64_t>(end), 0, unit, simd, 0, 0}}};
        if ((settings.second >> simd & 1) != 0) {
            take(OCCUPANCY, edges.data(), edges.size(), data);
            take(WAVE, &made, 1, data);
        }
    }
    // The first counter's event and SIMD mask stand for what was counted.
    const auto event = static_cast<uint16_t>(settings.third & 0x1ff);
    const auto simds = static_cast<uint16_t>(settings.third >> 24 & 0xf);
    counts counted{end, {event, simds}, unit, 0};
    if (settings.third != 0) {
        take(COUNTS, &counted, 1, data);
    }
}

// aqlprofile marks a code object with pairs of words: one that names a channel, and then its value.
class code_marks {
    enum channel { HEADER, SIZE_LOW, ADDRESS_LOW, ADDRESS_HIGH, CHANNELS = 8, NONE = CHANNELS };
    static constexpr uint64_t OPCODE = 4;
    std::array<uint64_t, CHANNELS> values{};
    uint64_t awaited = NONE;

  public:
    void take(uint64_t word) {
        if (awaited < CHANNELS) {
            values[awaited] = word;
            awaited = NONE;
        } else if ((word & 0xff) == OPCODE) {
            awaited = word >> 8;
        }
    }

    [[nodiscard]] pc place_of(uint64_t address) const {
        const uint64_t offset = address - (values[ADDRESS_HIGH] << 32 | values[ADDRESS_LOW]);
        return offset < values[SIZE_LOW] ? pc{offset, values[HEADER] >> 2} : pc{address, 0};
    }
};

} // namespace

extern "C" uint32_t rocprof_trace_decoder_parse_data(trace_source *read, record_sink *take,
                                                     disassembler *disassemble, void *data) {
    if (is_privileged()) {
        return ERROR;
    }
    take(GENERATION, reinterpret_cast<void *>(9), 0, data);
    trace_record settings{};
    code_marks marks;
    // aqlprofile puts a word of its own before the trace.
    constexpr uint64_t HEADER_BYTES = 8;
    uint8_t *bytes = nullptr;
    for (uint64_t length = 0; read(&bytes, &length, data) > HEADER_BYTES;) {
        const auto *records = reinterpret_cast<trace_record *>(bytes + HEADER_BYTES);
        for (uint64_t index = 0; index < (length - HEADER_BYTES) / sizeof *records; index++) {
            const trace_record &record = records[index];
            if (record.kind == RECORD_SETTINGS) {
                settings = record;
            } else if (record.kind == RECORD_USER_DATA) {
                marks.take(record.first);
            } else if (record.kind == RECORD_WAVE) {
                const auto cycles = static_cast<int32_t>(record.first);
                report(run(marks.place_of(record.second), cycles, disassemble, data), settings,
                       take, data);
            }
        }
    }
    return SUCCESS;
}
