// A compute queue's ring and doorbell: which packets the device can see, and when their slots are
// free again. Whatever would be a race on hardware ends the process.
#include "device.h"

#include <hsa/hsa.h>
#include <string.h>

enum { READ_INDEX_LAG_NS = 300000, DOORBELL_PAGE_BYTES = 4096 };

// The device puts this in a doorbell when it has taken note of a ring.
static const uint64_t NOT_RUNG = UINT64_MAX;

static uint64_t *doorbell_pages[MAX_GPUS];

void doorbells_mapped(uint32_t gpu, void *page) {
    memset(page, 0xff, DOORBELL_PAGE_BYTES);
    __atomic_store_n(&doorbell_pages[gpu], page, __ATOMIC_RELEASE);
}

void doorbells_unmapped(uint32_t gpu) {
    __atomic_store_n(&doorbell_pages[gpu], NULL, __ATOMIC_RELEASE);
}

uint64_t doorbell_take(const struct queue *queue) {
    uint64_t *page = __atomic_load_n(&doorbell_pages[queue->gpu], __ATOMIC_ACQUIRE);
    if (!page || __atomic_load_n(&page[queue->doorbell], __ATOMIC_RELAXED) == NOT_RUNG) {
        return NOT_RUNG;
    }
    return __atomic_exchange_n(&page[queue->doorbell], NOT_RUNG, __ATOMIC_ACQ_REL);
}

static uint64_t slot_count(const struct queue *queue) { return queue->ring_bytes / PACKET_BYTES; }

static uint64_t offset_of(const struct queue *queue, uint64_t index) {
    return index % slot_count(queue) * PACKET_BYTES;
}

void ring_look_again(struct queue *queue, uint64_t index) {
    uint64_t offset = offset_of(queue, index);
    memcpy(queue->first_seen + offset, queue->ring + offset, PACKET_BYTES);
}

static void require_unchanged(const struct queue *queue, uint64_t index) {
    uint64_t offset = offset_of(queue, index);
    require(memcmp(queue->first_seen + offset, queue->ring + offset, PACKET_BYTES) == 0,
            "a packet changed after the GPU could see it");
}

// Hardware reads the write index again whenever a queue is remapped. So a packet counts as visible
// once that index covers it, even on a device that otherwise waits for the doorbell.
static void note_visible_packets(struct queue *queue, uint64_t write_index) {
    while (queue->seen_until < write_index &&
           queue->seen_until - *queue->read_index < slot_count(queue)) {
        uint64_t offset = offset_of(queue, queue->seen_until);
        if (__atomic_load_n(queue->ring + offset, __ATOMIC_ACQUIRE) == HSA_PACKET_TYPE_INVALID ||
            late_writes_hide(queue, offset)) {
            return;
        }
        if (habits.is_punctual) {
            queue->seen_ns[offset / PACKET_BYTES] = now_ns();
        }
        ring_look_again(queue, queue->seen_until++);
    }
}

const void *ring_next_packet(struct queue *queue) {
    uint64_t rung = doorbell_take(queue);
    uint64_t write_index = __atomic_load_n(queue->write_index, __ATOMIC_ACQUIRE);
    if (rung != NOT_RUNG) {
        require(rung < write_index, "a doorbell passed the write index");
        // Not the doorbell's own value: polling misses one that another thread has overwritten.
        queue->announced_until = write_index;
    }
    note_visible_packets(queue, write_index);
    bool is_announced = !habits.waits_for_doorbell || queue->next_index < queue->announced_until;
    if (!is_announced || queue->next_index == queue->seen_until) {
        return NULL;
    }
    return queue->ring + offset_of(queue, queue->next_index);
}

bool ring_free_slots(struct queue *queue, uint64_t until) {
    uint64_t index = *queue->read_index;
    if (index == until) {
        return false;
    }
    if (habits.read_index_lags) {
        uint64_t now = now_ns();
        queue->frees_slots_at = queue->frees_slots_at ?: now + READ_INDEX_LAG_NS;
        if (now < queue->frees_slots_at) {
            return false;
        }
        queue->frees_slots_at = 0;
    }
    for (; index < until; index++) {
        require_unchanged(queue, index);
        uint16_t *header = (uint16_t *)(queue->ring + offset_of(queue, index));
        __atomic_store_n(header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELAXED);
    }
    __atomic_store_n(queue->read_index, until, __ATOMIC_RELEASE);
    return true;
}
