// Each GPU's one set of performance counters, in three of gfx9's blocks. While they count, a kernel
// adds its tag times (event + instance) to each, in every shader engine that has the block.
#include "device.h"

enum { SQ_PERFCOUNTER_MASK = 0xd9e1, CP_PERFMON_CNTL = 0xd808 };
enum { STATE_MASK = 0xf, SAMPLES = 1 << 10 };
enum { RESET, COUNTING, STOPPED };
enum { GRBM, SQ, TCC, BLOCKS };
enum { MAX_COUNTERS = 8, MAX_INSTANCES = 16 };

static const struct block {
    uint32_t event_mask;
    // Of each counter: the register that selects its event, and the low half of its value.
    uint32_t selects[MAX_COUNTERS], values[MAX_COUNTERS];
} blocks[BLOCKS] = {
    [GRBM] = {0x3f, {0xd840, 0xd841}, {0xd040, 0xd043}},
    [SQ] = {0x1ff,
            {0xd9c0, 0xd9c1, 0xd9c2, 0xd9c3, 0xd9c4, 0xd9c5, 0xd9c6, 0xd9c7},
            {0xd1c0, 0xd1c2, 0xd1c4, 0xd1c6, 0xd1c8, 0xd1ca, 0xd1cc, 0xd1ce}},
    [TCC] = {0x3ff, {0xdb80, 0xdb82, 0xdb84, 0xdb85}, {0xd380, 0xd382, 0xd384, 0xd386}},
};

static struct unit {
    bool is_counting;
    uint64_t tags, sampled_tags;
    uint32_t selected[BLOCKS][MAX_COUNTERS][MAX_INSTANCES];
} units[MAX_GPUS];

static void control(struct unit *unit, uint32_t value) {
    if (value & SAMPLES) {
        require(unit->is_counting, "counters were read that had not been started");
        unit->sampled_tags = unit->tags;
    } else if ((value & STATE_MASK) == RESET) {
        require(!unit->is_counting, "counters were started twice");
        unit->tags = 0;
    } else {
        unit->is_counting = (value & STATE_MASK) == COUNTING;
    }
}

void counters_write(struct target target, uint32_t address, uint32_t value) {
    struct unit *unit = &units[target.gpu];
    if (address == CP_PERFMON_CNTL) {
        control(unit, value);
    } else if (address == SQ_PERFCOUNTER_MASK) {
        device_log("counted-units %x\n", value);
    }
    for (int block = 0; block < BLOCKS; block++) {
        for (int counter = 0; counter < MAX_COUNTERS; counter++) {
            for (uint32_t instance = 0; instance < MAX_INSTANCES; instance++) {
                if (address == blocks[block].selects[counter] &&
                    (target.instance == EVERY || target.instance == instance)) {
                    unit->selected[block][counter][instance] = value;
                }
            }
        }
    }
}

uint32_t counters_read(struct target target, uint32_t address) {
    const struct unit *unit = &units[target.gpu];
    uint32_t instance = target.instance < MAX_INSTANCES ? target.instance : 0;
    for (int block = 0; block < BLOCKS; block++) {
        for (int counter = 0; counter < MAX_COUNTERS; counter++) {
            uint32_t half = address - blocks[block].values[counter];
            if (half < 2) {
                uint32_t event =
                    unit->selected[block][counter][instance] & blocks[block].event_mask;
                return (uint32_t)(unit->sampled_tags * (event + instance) >> 32 * half);
            }
        }
    }
    return 0;
}

uint32_t counters_first_of_sequencer(uint32_t gpu) {
    return units[gpu].is_counting ? units[gpu].selected[SQ][0][0] : 0;
}

void counters_see(uint32_t gpu, const struct running_kernel *kernel) {
    units[gpu].tags += units[gpu].is_counting ? kernel->tag : 0;
}
