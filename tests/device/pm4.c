// The PM4 commands with which aqlprofile programs a gfx9 GPU, and ROCr fetches PC samples.
#include "device.h"

#include <string.h>

enum {
    ATOMIC_MEM = 0x1e,
    WRITE_DATA = 0x37,
    COPY_DATA = 0x40,
    DMA_DATA = 0x50,
    SET_UCONFIG_REG = 0x79,
};
// What COPY_DATA reads and writes.
enum { REGISTER = 0, COUNTER_REGISTER = 4, IMMEDIATE = 5, ATOMIC_RESULT = 6, GPU_CLOCK = 9 };
enum { FIRST_UCONFIG_REGISTER = 0xc000, GRBM_GFX_INDEX = 0xc200 };
enum { EVERY_INSTANCE_BIT = 30, EVERY_ENGINE_BIT = 31, COPIES_64_BITS = 1 << 16 };

// Each GPU's GRBM_GFX_INDEX, which says where its other registers are reached.
static uint32_t indices[MAX_GPUS];

static uint64_t wide(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }

static void *memory_at(const uint32_t *words) { return host_address(wide(words)); }

static struct target target_of(uint32_t gpu) {
    uint32_t index = indices[gpu];
    return (struct target){
        .gpu = gpu,
        .engine = index >> EVERY_ENGINE_BIT & 1 ? EVERY : index >> 16 & 0xff,
        .instance = index >> EVERY_INSTANCE_BIT & 1 ? EVERY : index & 0xff,
    };
}

static void write_register(uint32_t gpu, uint32_t address, uint32_t value) {
    if (address == GRBM_GFX_INDEX) {
        indices[gpu] = value;
    }
    counters_write(target_of(gpu), address, value);
    thread_trace_write(target_of(gpu), address, value);
}

static uint64_t source_of_copy(uint32_t gpu, const uint32_t *words, uint64_t atomic_result) {
    switch (words[1] & 0xf) {
    case REGISTER:
    case COUNTER_REGISTER:
        return counters_read(target_of(gpu), words[2]) |
               thread_trace_read(target_of(gpu), words[2]);
    case IMMEDIATE:
        return wide(words + 2);
    case ATOMIC_RESULT:
        return atomic_result;
    case GPU_CLOCK:
        return gpu_ticks(now_ns());
    default:
        return *(const uint32_t *)memory_at(words + 2);
    }
}

static void copy_data(uint32_t gpu, const uint32_t *words, uint64_t atomic_result) {
    uint64_t value = source_of_copy(gpu, words, atomic_result);
    uint32_t destination = words[1] >> 8 & 0xf;
    if (destination == REGISTER || destination == COUNTER_REGISTER) {
        write_register(gpu, words[4], (uint32_t)value);
        return;
    }
    require(memory_is_mapped(gpu, wide(words + 4)),
            "a command writes to memory that is not mapped");
    memcpy(memory_at(words + 4), &value, words[1] & COPIES_64_BITS ? 8 : 4);
}

void pm4_run(const struct queue *queue, const uint32_t *packet) {
    require(memory_is_mapped(queue->gpu, wide(packet + 2)), "commands lie in unmapped memory");
    const uint32_t *words = memory_at(packet + 2);
    const uint32_t *end = words + (packet[4] & 0xfffff);
    uint64_t atomic_result = 0;
    for (; words < end; words += (words[0] >> 16 & 0x3fff) + 2) {
        switch (words[0] >> 8 & 0xff) {
        case SET_UCONFIG_REG:
            write_register(queue->gpu, FIRST_UCONFIG_REGISTER + (words[1] & 0xffff), words[2]);
            break;
        case ATOMIC_MEM:
            atomic_result = *(uint64_t *)memory_at(words + 2);
            *(uint64_t *)memory_at(words + 2) = wide(words + 4);
            break;
        case COPY_DATA:
            copy_data(queue->gpu, words, atomic_result);
            break;
        case DMA_DATA:
            memcpy(memory_at(words + 4), memory_at(words + 2), words[6] & 0x3ffffff);
            break;
        case WRITE_DATA:
            *(uint32_t *)memory_at(words + 2) = words[4];
            break;
        default:
            break;
        }
    }
}
