// The trace unit of each shader engine. A kernel takes a byte of trace for each nanosecond.
#include "device.h"
#include "trace_format.h"

// The SQ_THREAD_TRACE registers of gfx9.
enum {
    BASE = 0xc330,
    SIZE = 0xc331,
    MASK = 0xc332,
    TOKEN_MASK = 0xc333,
    CTRL = 0xc335,
    MODE = 0xc336,
    BASE2 = 0xc337,
    WPTR = 0xc339,
    STATUS = 0xc33a,
    USERDATA_2 = 0xc342,
};
enum { PAGE_SHIFT = 12, MODE_ON = 1 << 21, FULL_BIT = 31 };

static struct unit {
    uint32_t base_low, base_high, pages, mask, written;
    bool is_on, is_full;
} units[MAX_GPUS][ENGINES];

static uint64_t buffer_of(const struct unit *unit) {
    return ((uint64_t)unit->base_high << 32 | unit->base_low) << PAGE_SHIFT;
}

static void append(struct unit *unit, struct trace_record record) {
    if (!unit->is_on) {
        return;
    }
    // One record short, since aqlprofile takes a buffer that is quite full for one that overran.
    if ((unit->written + 1) * sizeof record < (uint64_t)unit->pages << PAGE_SHIFT) {
        ((struct trace_record *)buffer_of(unit))[unit->written++] = record;
    } else {
        unit->is_full = true;
    }
}

static void switch_on(uint32_t gpu, struct unit *unit) {
    require(memory_is_mapped(gpu, buffer_of(unit)), "a trace buffer belongs to another GPU");
    unit->is_on = true;
    uint32_t compute_unit = unit->mask & 0x1f;
    uint32_t simds = unit->mask >> 8 & 0xf;
    append(unit, (struct trace_record){RECORD_SETTINGS, compute_unit, simds,
                                       counters_first_of_sequencer(gpu)});
}

static void write_one(uint32_t gpu, struct unit *unit, uint32_t address, uint32_t value) {
    switch (address) {
    case BASE:
        unit->base_low = value;
        break;
    case BASE2:
        unit->base_high = value;
        break;
    case SIZE:
        unit->pages = value;
        break;
    case MASK:
        require(!unit->is_on, "thread trace was started twice");
        unit->mask = value;
        break;
    case TOKEN_MASK:
        device_log("tokens %x\n", value & 0xffff);
        break;
    case CTRL:
        unit->written = 0;
        unit->is_full = false;
        break;
    case MODE:
        unit->is_on = false;
        if (value & MODE_ON) {
            switch_on(gpu, unit);
        }
        break;
    case USERDATA_2:
        append(unit, (struct trace_record){RECORD_USER_DATA, value, 0, 0});
        break;
    default:
        break;
    }
}

void thread_trace_write(struct target target, uint32_t address, uint32_t value) {
    for (uint32_t engine = 0; engine < ENGINES; engine++) {
        if (target.engine == EVERY || target.engine == engine) {
            write_one(target.gpu, &units[target.gpu][engine], address, value);
        }
    }
}

uint32_t thread_trace_read(struct target target, uint32_t address) {
    const struct unit *unit = &units[target.gpu][target.engine % ENGINES];
    if (address == STATUS) {
        return (uint32_t)unit->is_full << FULL_BIT;
    }
    return address == WPTR ? unit->written : 0;
}

void thread_trace_see(uint32_t gpu, const struct running_kernel *kernel) {
    for (struct unit *unit = units[gpu]; kernel->tag && unit < units[gpu] + ENGINES; unit++) {
        append(unit, (struct trace_record){RECORD_WAVE, kernel->tag, kernel->entry, 0});
        for (uint64_t ns = kernel->start_ns; ns < kernel->end_ns && unit->is_on && !unit->is_full;
             ns += sizeof(struct trace_record)) {
            append(unit, (struct trace_record){0});
        }
    }
}
