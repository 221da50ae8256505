// The packet processor of a copy queue (SDMA 4, as on gfx9).
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum opcode {
    NOP = 0,
    COPY = 1,
    FENCE = 5,
    TRAP = 6,
    POLL = 8,
    ATOMIC = 10,
    FILL = 11,
    TIMESTAMP = 13,
};
enum { COPY_RECT = 4 };

static uint8_t *address_at(const uint32_t *words) {
    return host_address((uint64_t)words[1] << 32 | words[0]);
}

static uint64_t bits(uint32_t word, unsigned first, unsigned count) {
    return word >> first & ((1ULL << count) - 1);
}

struct surface {
    uint8_t *origin;
    uint64_t row_pitch, slice_pitch;
};

static struct surface surface_at(const uint32_t *words, uint64_t element) {
    uint64_t row_pitch = (bits(words[3], 13, 19) + 1) * element;
    uint64_t slice_pitch = (bits(words[4], 0, 28) + 1) * element;
    uint64_t offset = bits(words[2], 0, 14) * element + bits(words[2], 16, 14) * row_pitch +
                      bits(words[3], 0, 11) * slice_pitch;
    return (struct surface){address_at(words) + offset, row_pitch, slice_pitch};
}

static uint64_t copy_rect(const uint32_t *packet) {
    uint64_t element = 1ULL << bits(packet[0], 29, 3);
    struct surface from = surface_at(packet + 1, element);
    struct surface to = surface_at(packet + 6, element);
    uint64_t row_bytes = (bits(packet[11], 0, 14) + 1) * element;
    uint64_t rows = bits(packet[11], 16, 14) + 1;
    uint64_t slices = bits(packet[12], 0, 11) + 1;
    for (uint64_t z = 0; z < slices; z++) {
        for (uint64_t y = 0; y < rows; y++) {
            memcpy(to.origin + z * to.slice_pitch + y * to.row_pitch,
                   from.origin + z * from.slice_pitch + y * from.row_pitch, row_bytes);
        }
    }
    return row_bytes * rows * slices;
}

static uint64_t copy_linear(const uint32_t *packet) {
    uint64_t bytes = bits(packet[1], 0, 30) + 1;
    memmove(address_at(packet + 5), address_at(packet + 3), bytes);
    return bytes;
}

// One copy is every packet from its first timestamp or data to the change of its signal.
static uint64_t note_progress(struct queue *queue) {
    queue->copy_end_ns = now_ns();
    if (!queue->copy_start_ns) {
        queue->copy_start_ns = queue->copy_end_ns;
    }
    return queue->copy_end_ns;
}

static void finish_copy(struct queue *queue) {
    if (queue->copy_bytes) {
        device_log("copy %u %u %lu %lu %lu\n", queue->gpu, queue->serial, queue->copy_start_ns,
                   queue->copy_end_ns, queue->copy_bytes);
    }
    queue->copy_start_ns = queue->copy_bytes = 0;
}

// Returns the packet's length in words, or 0 if it must wait.
static uint64_t execute(struct queue *queue, const uint32_t *packet) {
    switch (bits(packet[0], 0, 8)) {
    case NOP:
        return 1 + bits(packet[0], 16, 14);
    case COPY: {
        bool is_rect = bits(packet[0], 8, 8) == COPY_RECT;
        note_progress(queue);
        queue->copy_bytes += is_rect ? copy_rect(packet) : copy_linear(packet);
        note_progress(queue);
        return is_rect ? 13 : 7;
    }
    case FENCE:
        finish_copy(queue);
        __atomic_store_n((uint32_t *)address_at(packet + 1), packet[3], __ATOMIC_RELEASE);
        return 4;
    case TRAP:
        event_set((uint32_t)bits(packet[1], 0, 28));
        return 2;
    case POLL: {
        // A poll of a register, not of memory, is a cache flush.
        if (!bits(packet[0], 31, 1)) {
            return 6;
        }
        uint32_t value = __atomic_load_n((uint32_t *)address_at(packet + 1), __ATOMIC_ACQUIRE);
        return (value & packet[4]) == packet[3] ? 6 : 0;
    }
    case ATOMIC:
        finish_copy(queue);
        __atomic_add_fetch((uint64_t *)address_at(packet + 1),
                           (uint64_t)packet[4] << 32 | packet[3], __ATOMIC_RELEASE);
        return 8;
    case FILL:
        for (uint64_t i = 0; i <= bits(packet[4], 0, 22) / 4; i++) {
            ((uint32_t *)address_at(packet + 1))[i] = packet[3];
        }
        return 5;
    case TIMESTAMP:
        *(uint64_t *)address_at(packet + 1) = gpu_ticks(note_progress(queue));
        return 3;
    default:
        (void)fprintf(stderr, "simulated device: unknown SDMA packet %08x\n", packet[0]);
        abort();
    }
}

bool sdma_step(struct queue *queue) {
    uint64_t first = *queue->read_index;
    uint64_t end = __atomic_load_n(queue->write_index, __ATOMIC_ACQUIRE);
    uint64_t offset = first;
    for (uint64_t words = 1; offset < end && words > 0; offset += 4 * words) {
        words = execute(queue, (const uint32_t *)(queue->ring + offset % queue->ring_bytes));
    }
    __atomic_store_n(queue->read_index, offset, __ATOMIC_RELEASE);
    return offset != first;
}
