// KFD events: what a thread sleeps on until a signal changes.
#include "device.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

struct event {
    bool live, auto_reset, signalled, is_for_faults;
    // Two threads have waited for it.
    bool is_shared;
    uint32_t waiters;
    pthread_t first_waiter;
    uint64_t firings;
};

enum { LONGEST_SHARED_WAIT_MS = 100 };

static struct event events[KFD_SIGNAL_EVENT_LIMIT];
static struct kfd_hsa_memory_exception_data fault;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t fired = PTHREAD_COND_INITIALIZER;

static void forget_events(void) {
    memset(events, 0, sizeof events);
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&fired, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_events);
}

int event_create(struct kfd_ioctl_create_event_args *args) {
    int error = ENOSPC;
    pthread_mutex_lock(&lock);
    for (uint32_t id = 1; id < KFD_SIGNAL_EVENT_LIMIT && error; id++) {
        if (!events[id].live && events[id].waiters == 0) {
            events[id] = (struct event){.live = true,
                                        .auto_reset = args->auto_reset,
                                        .is_for_faults = args->event_type == KFD_IOC_EVENT_MEMORY};
            args->event_id = args->event_slot_index = args->event_trigger_data = id;
            // With zero here, signals get no mailbox and the runtime's handlers never wake.
            args->event_page_offset = 1ULL << 12;
            error = 0;
        }
    }
    pthread_mutex_unlock(&lock);
    return error;
}

enum change { DESTROY, SET, RESET };

static int change_event(uint32_t id, enum change change) {
    if (id >= KFD_SIGNAL_EVENT_LIMIT) {
        return EINVAL;
    }
    pthread_mutex_lock(&lock);
    struct event *event = &events[id];
    event->live &= change != DESTROY;
    event->signalled = change == SET && (!event->auto_reset || event->waiters == 0);
    if (change != RESET && event->waiters > 0) {
        event->firings++;
        pthread_cond_broadcast(&fired);
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

int event_destroy(uint32_t id) { return change_event(id, DESTROY); }
int event_set(uint32_t id) { return change_event(id, SET); }
int event_reset(uint32_t id) { return change_event(id, RESET); }

void event_fault(uint32_t gpu, uint64_t address) {
    fault = (struct kfd_hsa_memory_exception_data){
        .failure.NotPresent = 1, .va = address & ~0xfffULL, .gpu_id = FIRST_GPU_ID + gpu};
    for (uint32_t id = 1; id < KFD_SIGNAL_EVENT_LIMIT; id++) {
        if (events[id].live && events[id].is_for_faults) {
            event_set(id);
        }
    }
}

// One thread can use up a firing that another was about to wait for, as when ROCr destroys a queue.
// A newer driver prevents that with event ages. Here the wait times out, and ROCr looks again.
static uint32_t timeout_of(const struct kfd_ioctl_wait_events_args *args) {
    const struct kfd_event_data *wanted = (const void *)args->events_ptr;
    bool is_shared = false;
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < args->num_events; i++) {
        struct event *event = &events[wanted[i].event_id];
        event->first_waiter = event->first_waiter ? event->first_waiter : pthread_self();
        event->is_shared |= !pthread_equal(event->first_waiter, pthread_self());
        is_shared |= event->is_shared;
    }
    pthread_mutex_unlock(&lock);
    return is_shared && args->timeout > LONGEST_SHARED_WAIT_MS ? LONGEST_SHARED_WAIT_MS
                                                               : args->timeout;
}

int event_wait(struct kfd_ioctl_wait_events_args *args) {
    struct kfd_event_data *wanted = (void *)args->events_ptr;
    uint32_t count = args->num_events;
    uint64_t firings_before[count];
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + (int64_t)timeout_of(args) * 1000000;
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < count; i++) {
        struct event *event = &events[wanted[i].event_id];
        firings_before[i] = event->firings - event->signalled;
        event->signalled &= !event->auto_reset;
        event->waiters++;
    }
    args->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
    do {
        uint32_t ready = 0;
        for (uint32_t i = 0; i < count; i++) {
            ready += events[wanted[i].event_id].firings != firings_before[i];
        }
        if (ready >= (args->wait_for_all ? count : 1)) {
            args->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
            break;
        }
    } while (pthread_cond_clockwait(&fired, &lock, CLOCK_MONOTONIC, &deadline) == 0);
    for (uint32_t i = 0; i < count; i++) {
        struct event *event = &events[wanted[i].event_id];
        event->waiters--;
        if (event->is_for_faults && event->firings != firings_before[i]) {
            wanted[i].memory_exception_data = fault;
        }
    }
    pthread_mutex_unlock(&lock);
    return 0;
}
