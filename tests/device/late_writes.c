// With the habit `posted`, the CPU's writes to a ring in GPU memory take a while to arrive, unless
// a read follows them. To see each access, the ring is kept closed: the fault opens it for one
// instruction, and the trap after that closes it again. The device uses a second mapping.
#include "device.h"

#include <hsa/hsa.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { MAX_RINGS = 256, LATE_NS = 300000, PAGE_BYTES = 4096 };
enum { TRAP_FLAG = 1 << 8, FAULT_IS_WRITE = 1 << 1 };

struct late_slot {
    uint64_t written_at;
    // Whether the device sees a valid packet there until the write has arrived.
    bool was_valid;
};

struct late_ring {
    uint8_t *jobs, *devices;
    uint64_t bytes;
    struct late_slot *slots;
    // Every write before this has arrived.
    uint64_t delivered_at;
    pthread_t last_user;
};

static struct late_ring rings[MAX_RINGS];
// It is held from a fault to its trap.
static bool is_locked;
static uint8_t *open_page;

static void lock(void) {
    while (__atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE)) {
        sched_yield();
    }
}

static void unlock(void) { __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE); }

static bool is_late(const struct late_ring *ring, const struct late_slot *slot) {
    return slot->written_at > ring->delivered_at && now_ns() < slot->written_at + LATE_NS;
}

static void note_access(struct late_ring *ring, uint64_t offset, bool is_write) {
    // Another thread's read goes unseen while the ring is open for this one, so it is assumed.
    if (!is_write || !pthread_equal(ring->last_user, pthread_self())) {
        ring->delivered_at = now_ns();
    }
    ring->last_user = pthread_self();
    struct late_slot *slot = &ring->slots[offset / PACKET_BYTES];
    if (is_write && !is_late(ring, slot)) {
        slot->was_valid = ring->devices[offset - offset % PACKET_BYTES] != HSA_PACKET_TYPE_INVALID;
        slot->written_at = now_ns();
    }
}

static void on_fault(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint8_t *address = fault->si_addr;
    lock();
    for (struct late_ring *ring = rings; ring < rings + MAX_RINGS; ring++) {
        if (address >= ring->jobs && address < ring->jobs + ring->bytes) {
            uint64_t offset = (uint64_t)(address - ring->jobs);
            note_access(ring, offset, registers[REG_ERR] & FAULT_IS_WRITE);
            open_page = address - offset % PAGE_BYTES;
            mprotect(open_page, PAGE_BYTES, PROT_READ | PROT_WRITE);
            registers[REG_EFL] |= TRAP_FLAG;
            return;
        }
    }
    unlock();
    (void)signal(number, SIG_DFL);
}

static void on_trap(int number, siginfo_t *trap, void *context) {
    (void)number;
    (void)trap;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    mprotect(open_page, PAGE_BYTES, PROT_NONE);
    unlock();
}

// A thread that blocked those two signals would die at its first access.
EXPORT int pthread_sigmask(int how, const sigset_t *newmask, sigset_t *oldmask) {
    sigset_t allowed;
    if (habits.delays_writes && newmask && how != SIG_UNBLOCK) {
        allowed = *newmask;
        sigdelset(&allowed, SIGSEGV);
        sigdelset(&allowed, SIGTRAP);
        newmask = &allowed;
    }
    return sigprocmask(how, newmask, oldmask) == 0 ? 0 : -1;
}

void late_writes_begin(struct queue *queue) {
    if (!habits.delays_writes || !queue->is_aql || !memory_is_on_gpu((uint64_t)queue->ring)) {
        return;
    }
    uint8_t *jobs = queue->ring;
    uint64_t bytes = queue->ring_bytes;
    queue->ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memcpy(queue->ring, jobs, bytes);
    // With no old size, this maps the same pages a second time.
    require(mremap(queue->ring, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, jobs) == jobs,
            "a ring cannot be mapped twice");
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    lock();
    rings[queue->doorbell] = (struct late_ring){
        .jobs = jobs,
        .devices = queue->ring,
        .bytes = bytes,
        .slots = calloc(bytes / PACKET_BYTES, sizeof(struct late_slot)),
    };
    mprotect(jobs, bytes, PROT_NONE);
    unlock();
}

void late_writes_end(const struct queue *queue) {
    lock();
    struct late_ring *ring = &rings[queue->doorbell];
    if (ring->bytes) {
        mprotect(ring->jobs, ring->bytes, PROT_READ | PROT_WRITE);
        munmap(ring->devices, ring->bytes);
        free(ring->slots);
        *ring = (struct late_ring){0};
    }
    unlock();
}

bool late_writes_hide(const struct queue *queue, uint64_t offset) {
    const struct late_ring *ring = &rings[queue->doorbell];
    if (!ring->bytes) {
        return false;
    }
    lock();
    const struct late_slot *slot = &ring->slots[offset / PACKET_BYTES];
    bool is_hidden = is_late(ring, slot);
    require(!is_hidden || !slot->was_valid, "the GPU saw a packet before a change to it arrived");
    unlock();
    return is_hidden;
}
