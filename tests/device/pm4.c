// The PM4 commands with which ROCr fetches PC samples, and the stand-in aqlprofile's NOPs.
#include "device.h"
#include "profiling.h"

#include <string.h>

enum { FORMAT_INDIRECT_BUFFER = 1 };
enum { NOP = 0x10, ATOMIC_MEM = 0x1e, WRITE_DATA = 0x37, COPY_DATA = 0x40, DMA_DATA = 0x50 };

static uint64_t wide(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }

static void *memory_at(const uint32_t *words) { return host_address(wide(words)); }

void pm4_run(const struct queue *queue, const uint32_t *packet) {
    if (packet[0] >> 16 != FORMAT_INDIRECT_BUFFER) {
        return;
    }
    const uint32_t *words = memory_at(packet + 2);
    const uint32_t *end = words + (packet[4] & 0xfffff);
    uint64_t swapped_out = 0;
    for (; words < end; words += (words[0] >> 16 & 0x3fff) + 2) {
        switch (words[0] >> 8 & 0xff) {
        case NOP:
            if (words[1] == PROFILING_MAGIC) {
                profiling_run(queue->gpu, (const struct profiling_command *)words);
            }
            break;
        case ATOMIC_MEM:
            swapped_out = *(uint64_t *)memory_at(words + 2);
            *(uint64_t *)memory_at(words + 2) = wide(words + 4);
            break;
        case COPY_DATA:
            *(uint64_t *)memory_at(words + 4) = swapped_out;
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
