// RCCL's kernels. They move no data here, but they wait for their peers as on a GPU, through the
// words of shared memory that RCCL has connected. The layouts are those of RCCL 7.2's device.h.
#include "device.h"

#include <stdlib.h>
#include <string.h>

enum { CHANNEL_BYTES = 384, MAX_CHANNELS_SEARCHED = 4, MAX_MEETINGS = 16 };
enum { RING_CONNECTION = 0, PAIR_CONNECTION = 1, WORK_IN_ARGUMENTS = 0, PAIR_WORK = 0 };
// The kernel's arguments do not tell a collective's type, so every element counts as a float.
enum { ELEMENT_BYTES = 4 };
// The word that a rank shows holds a sequence number, a signature, and a count of ranks.
enum { SEQUENCE_SHIFT = 40, SIGNATURE_SHIFT = 16, SIGNATURE_MASK = 0xffffff, COUNT_MASK = 0xffff };

struct connection {
    uint64_t buffers[6], tail, head, unused[5], step, rest[7];
};

struct peer {
    struct connection send[3], receive[3];
};

struct channel {
    uint64_t peers;
    int32_t previous, next;
};

struct communicator {
    int32_t rank, ranks;
    uint64_t unused[6], channels;
};

struct batch {
    uint32_t next : 14, extends : 1, type : 2, function : 15;
    uint32_t first_offset;
    uint64_t works;
};

struct arguments {
    uint64_t communicator, channels[2];
    uint8_t storage;
    uint32_t offset_mask;
    uint64_t buffer, padding;
    struct batch batches[];
};

struct pair_work {
    uint64_t addresses[2], sent_bytes, received_bytes;
    int32_t receiver, sender;
    uint64_t rest[3];
};

struct ring_work {
    uint8_t first_channel, last_channel;
    uint64_t unused[8], first_count, middle_count, last_count, rest[4];
};

// One collective, or one send or receive.
struct meeting {
    struct connection *counter;
    uint64_t *shown, *seen;
    uint64_t sequence, signature, ranks, bytes, moved_at_ns;
};

struct meetings {
    uint32_t count;
    struct meeting all[MAX_MEETINGS];
};

static uint64_t link_bytes_per_second = 10000000000;

EXPORT void sim_set_link(uint64_t bytes_per_second) {
    __atomic_store_n(&link_bytes_per_second, bytes_per_second, __ATOMIC_RELAXED);
}

static const struct channel *channel_of(const struct communicator *communicator, uint64_t number) {
    return host_address(communicator->channels + number * CHANNEL_BYTES);
}

static struct peer *peer_of(const struct channel *channel, int32_t rank) {
    return host_address(((const uint64_t *)host_address(channel->peers))[rank]);
}

// The works of one kernel that use the same connection are one meeting.
static void join(struct meetings *meetings, struct meeting meeting) {
    for (uint32_t i = 0; i < meetings->count; i++) {
        if (meetings->all[i].counter == meeting.counter) {
            meetings->all[i].bytes += meeting.bytes;
            return;
        }
    }
    require(meetings->count < MAX_MEETINGS, "an RCCL kernel has too many peers");
    meeting.sequence = ++meeting.counter->step;
    meetings->all[meetings->count++] = meeting;
}

static void join_ring(struct meetings *meetings, const struct communicator *communicator,
                      const struct ring_work *work, uint32_t function) {
    const struct channel *channel = channel_of(communicator, 0);
    struct connection *to_next = &peer_of(channel, channel->next)->send[RING_CONNECTION];
    const struct connection *from_previous =
        &peer_of(channel, channel->previous)->receive[RING_CONNECTION];
    require(to_next->tail && from_previous->tail, "RCCL has not connected its ring");
    int64_t middle_channels = work->last_channel - work->first_channel - 1;
    uint64_t count = work->first_count + work->middle_count * middle_channels + work->last_count;
    join(meetings, (struct meeting){.counter = to_next,
                                    .shown = host_address(to_next->tail),
                                    .seen = host_address(from_previous->tail),
                                    .signature = (count * 31 + function) & SIGNATURE_MASK,
                                    .ranks = (uint64_t)communicator->ranks,
                                    .bytes = count * ELEMENT_BYTES});
}

static void join_pair(struct meetings *meetings, const struct communicator *communicator,
                      int32_t rank, bool sends, uint64_t bytes) {
    for (uint64_t i = 0; bytes > 0 && rank != communicator->rank; i++) {
        require(i < MAX_CHANNELS_SEARCHED, "RCCL has not connected a pair of ranks");
        struct peer *peer = peer_of(channel_of(communicator, i), rank);
        struct connection *link = &(sends ? peer->send : peer->receive)[PAIR_CONNECTION];
        if (link->tail) {
            join(meetings, (struct meeting){.counter = link,
                                            .shown = host_address(sends ? link->tail : link->head),
                                            .seen = host_address(sends ? link->head : link->tail),
                                            .ranks = 2,
                                            .bytes = bytes});
            return;
        }
    }
}

// Each channel that shares a work lists it, so `done` has the offsets of those that are known.
static void join_batch(struct meetings *meetings, const struct arguments *arguments,
                       const struct batch *batch, uint32_t done[MAX_MEETINGS * 4]) {
    const struct communicator *communicator = host_address(arguments->communicator);
    const char *works = arguments->storage == WORK_IN_ARGUMENTS ? (const char *)arguments
                                                                : host_address(arguments->buffer);
    uint32_t size = batch->type == PAIR_WORK ? sizeof(struct pair_work) : sizeof(struct ring_work);
    for (uint64_t bits = batch->works; bits; bits &= bits - 1) {
        uint32_t offset = batch->first_offset + (uint32_t)__builtin_ctzl(bits) * size;
        uint32_t place = 0;
        while (done[place] && done[place] != offset + 1) {
            place++;
            require(place < MAX_MEETINGS * 4, "an RCCL kernel has too many works");
        }
        if (done[place]) {
            continue;
        }
        done[place] = offset + 1;
        const void *work = works + (offset & arguments->offset_mask);
        if (batch->type == PAIR_WORK) {
            const struct pair_work *pair = work;
            join_pair(meetings, communicator, pair->receiver, true, pair->sent_bytes);
            join_pair(meetings, communicator, pair->sender, false, pair->received_bytes);
        } else {
            join_ring(meetings, communicator, work, batch->function);
        }
    }
}

struct meetings *collective_begin(const char *name, const void *kernel_arguments) {
    if (!name || !strstr(name, "ncclDevKernel")) {
        return NULL;
    }
    const struct arguments *arguments = kernel_arguments;
    struct meetings *meetings = calloc(1, sizeof *meetings);
    uint32_t done[MAX_MEETINGS * 4] = {0};
    for (int i = 0; i < __builtin_popcountl(arguments->channels[0]); i++) {
        const struct batch *batch = &arguments->batches[i];
        for (join_batch(meetings, arguments, batch, done); batch->next;) {
            batch += batch->next;
            join_batch(meetings, arguments, batch, done);
        }
    }
    return meetings;
}

// Each rank counts one more than the rank before it. Once around the ring, all have begun. The
// rank's data then takes its time, and twice around, all have moved theirs. Ranks whose signatures
// differ wait for each other for ever.
static bool is_over(struct meeting *meeting, uint64_t now) {
    uint64_t seen = __atomic_load_n(meeting->seen, __ATOMIC_ACQUIRE);
    uint64_t own = meeting->sequence << SEQUENCE_SHIFT | meeting->signature << SIGNATURE_SHIFT;
    uint64_t count = 1;
    if (seen >> SEQUENCE_SHIFT > meeting->sequence) {
        count = COUNT_MASK;
    } else if ((seen & ~(uint64_t)COUNT_MASK) == own) {
        count += seen & COUNT_MASK;
    }
    if (count >= meeting->ranks && !meeting->moved_at_ns) {
        uint64_t speed = __atomic_load_n(&link_bytes_per_second, __ATOMIC_RELAXED);
        meeting->moved_at_ns = now + meeting->bytes * 1000000000 / speed;
    }
    bool has_moved = meeting->moved_at_ns && meeting->moved_at_ns <= now;
    uint64_t most = has_moved ? 2 * meeting->ranks : meeting->ranks;
    count = count < most ? count : most;
    __atomic_store_n(meeting->shown, own | count, __ATOMIC_RELEASE);
    return count == 2 * meeting->ranks;
}

bool collective_is_over(struct meetings *meetings, uint64_t now) {
    bool are_all_over = true;
    for (uint32_t i = 0; i < meetings->count; i++) {
        are_all_over &= is_over(&meetings->all[i], now);
    }
    return are_all_over;
}
