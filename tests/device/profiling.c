// Each GPU's one set of counters and one trace unit. A misuse that would spoil a real GPU's
// results ends the process.
#include "profiling.h"
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

static struct unit {
    struct profiling_command counting, tracing;
    uint64_t tags;
} units[MAX_GPUS];

static void require(bool condition, const char *problem) {
    if (!condition) {
        (void)fprintf(stderr, "simulated device: %s\n", problem);
        abort();
    }
}

static void append(const struct profiling_command *tracing, struct trace_record record) {
    struct trace_status *status = tracing->status;
    if (status->used < tracing->count) {
        ((struct trace_record *)tracing->buffer)[status->used++] = record;
    } else {
        status->is_full = 1;
    }
}

static void read_counters(const struct unit *unit) {
    struct counter *counters = (struct counter *)unit->counting.buffer;
    for (uint64_t i = 0; i < unit->counting.count; i++) {
        counters[i].value = unit->tags * (counters[i].event + counters[i].instance);
    }
}

void profiling_run(uint32_t gpu, const struct profiling_command *command) {
    struct unit *unit = &units[gpu];
    struct profiling_command *session =
        command->operation < TRACE_START ? &unit->counting : &unit->tracing;
    bool starts = command->operation == COUNT_START || command->operation == TRACE_START;
    require(command->node == 0 || command->node == gpu + 1, "a packet for another GPU");
    require(starts == !session->buffer, starts ? "started twice" : "not started");
    switch (command->operation) {
    case COUNT_START:
        *session = *command;
        unit->tags = 0;
        break;
    case COUNT_READ:
        read_counters(unit);
        break;
    case TRACE_START:
        *session = *command;
        *session->status = (struct trace_status){0};
        append(session, command->record);
        break;
    case TRACE_MARK:
        append(session, command->record);
        break;
    default:
        session->buffer = 0;
    }
}

void profiling_see(uint32_t gpu, const struct running_kernel *kernel) {
    struct unit *unit = &units[gpu];
    unit->tags += kernel->tag;
    if (unit->tracing.buffer && kernel->tag) {
        append(&unit->tracing, (struct trace_record){RECORD_WAVE, kernel->tag, kernel->entry, 0});
        for (uint64_t ns = kernel->start_ns; ns < kernel->end_ns && !unit->tracing.status->is_full;
             ns += sizeof(struct trace_record)) {
            append(&unit->tracing, (struct trace_record){0});
        }
    }
}
