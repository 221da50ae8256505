// The thread that plays the GPU: it polls every queue of the process.
#include "device.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MAX_QUEUES = 256, DOORBELL_BYTES = 8, POLLS_BEFORE_SLEEP = 20 };

static struct queue queues[MAX_QUEUES];
static uint32_t slots_used, queues_created;
static bool is_evicted;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_queues(void) {
    memset(queues, 0, sizeof queues);
    slots_used = queues_created = 0;
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_queues);
}

static void *run_engine(void *unused) {
    (void)unused;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (habits.is_punctual) {
        // A GPU does not wait for a core. Without root this fails, and it is only less punctual.
        // A real-time policy would let this thread's polling starve the whole machine.
        (void)setpriority(PRIO_PROCESS, (id_t)gettid(), PRIO_MIN);
    }
    for (uint64_t idle_polls = 0;; idle_polls++) {
        pthread_mutex_lock(&lock);
        for (struct queue *queue = queues; !is_evicted && queue < queues + slots_used; queue++) {
            if (queue->live && (queue->is_aql ? aql_step(queue) : sdma_step(queue))) {
                idle_polls = 0;
            }
        }
        pthread_mutex_unlock(&lock);
        if (idle_polls > POLLS_BEFORE_SLEEP) {
            nanosleep(&(struct timespec){.tv_nsec = idle_polls > 2000 ? 1000000 : 20000}, NULL);
        }
    }
    return NULL;
}

void engine_pause(bool is_paused) {
    pthread_mutex_lock(&lock);
    is_evicted = is_paused;
    pthread_mutex_unlock(&lock);
}

void engine_finish_step(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

int queue_create(struct kfd_ioctl_create_queue_args *args) {
    pthread_mutex_lock(&lock);
    uint32_t slot = 0;
    while (slot < MAX_QUEUES && queues[slot].live) {
        slot++;
    }
    if (slot < MAX_QUEUES) {
        queues[slot] = (struct queue){
            .live = true,
            .save_area = (const struct save_area *)args->ctx_save_restore_address,
            .is_aql = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            .serial = queues_created,
            .doorbell = slot,
            .gpu = args->gpu_id - FIRST_GPU_ID,
            .ring = (uint8_t *)args->ring_base_address,
            .ring_bytes = args->ring_size,
            .first_seen = malloc(args->ring_size),
            .seen_ns = calloc(args->ring_size / PACKET_BYTES, sizeof(uint64_t)),
            .read_index = (uint64_t *)args->read_pointer_address,
            .write_index = (uint64_t *)args->write_pointer_address,
        };
        late_writes_begin(&queues[slot]);
        // An earlier queue may have left a value in this doorbell.
        doorbell_take(&queues[slot]);
        slots_used += slot == slots_used;
        args->queue_id = slot;
        args->doorbell_offset = (uint64_t)slot * DOORBELL_BYTES;
        if (queues_created++ == 0) {
            pthread_t engine;
            pthread_create(&engine, NULL, run_engine, NULL);
            pthread_setname_np(engine, ENGINE_NAME);
            exiting_prepare();
        }
    }
    pthread_mutex_unlock(&lock);
    return slot < MAX_QUEUES ? 0 : ENOMEM;
}

int queue_destroy(uint32_t id) {
    if (id >= MAX_QUEUES) {
        return EINVAL;
    }
    pthread_mutex_lock(&lock);
    queues[id].live = false;
    late_writes_end(&queues[id]);
    free(queues[id].first_seen);
    free(queues[id].seen_ns);
    queues[id].first_seen = NULL;
    queues[id].seen_ns = NULL;
    pthread_mutex_unlock(&lock);
    return 0;
}
