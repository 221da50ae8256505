// hsa_kernels CODE_OBJECT [NANOSECONDS [TIMES [CHAIN]]]: with HSA alone, loads a code object from
// memory and runs addD, copyD and copyD again on each of two queues of each GPU, all at once. A
// launch's tag is 100 × (GPU + 1) + 10 × queue + its place there. Prints the sum of the tags. It
// does all that TIMES, each with an hsa_init of its own; or with 0, destroys the queues without
// waiting. With CHAIN, so many more kernels follow, which use one signal as the newest HIP does.
#include "job.h"
#include "workload.h"

#include <fstream>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <iterator>
#include <sched.h>
#include <string>
#include <vector>

static hsa_status_t add_if_gpu(hsa_agent_t agent, void *gpus) {
    hsa_device_type_t type{};
    CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU) {
        static_cast<std::vector<hsa_agent_t> *>(gpus)->push_back(agent);
    }
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t take_if_for_arguments(hsa_region_t region, void *chosen) {
    uint32_t flags = 0;
    hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
    if ((flags & HSA_REGION_GLOBAL_FLAG_KERNARG) != 0) {
        *static_cast<hsa_region_t *>(chosen) = region;
    }
    return HSA_STATUS_SUCCESS;
}

template <typename T> static T *allocate(hsa_agent_t gpu, const T &value) {
    hsa_region_t region{};
    void *memory = nullptr;
    CHECK(hsa_agent_iterate_regions(gpu, take_if_for_arguments, &region));
    CHECK(hsa_memory_allocate(region, 4096, &memory));
    return new (memory) T(value);
}

static hsa_executable_t load(const std::string &code, hsa_agent_t gpu) {
    hsa_code_object_reader_t reader{};
    hsa_executable_t executable{};
    CHECK(hsa_code_object_reader_create_from_memory(code.data(), code.size(), &reader));
    CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
                                    nullptr, &executable));
    CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, nullptr, nullptr));
    CHECK(hsa_executable_freeze(executable, nullptr));
    return executable;
}

static void launch(hsa_queue_t *queue, hsa_executable_symbol_t kernel, job *work,
                   hsa_signal_t done) {
    const uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    auto *packet =
        static_cast<hsa_kernel_dispatch_packet_t *>(queue->base_address) + index % queue->size;
    CHECK(hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
                                         &packet->kernel_object));
    packet->setup = packet->workgroup_size_y = packet->workgroup_size_z = 1;
    packet->grid_size_y = packet->grid_size_z = 1;
    packet->workgroup_size_x = 64;
    packet->grid_size_x = 64 * work->tag;
    packet->private_segment_size = packet->group_segment_size = 0;
    packet->kernarg_address = work;
    packet->completion_signal = done;
    __atomic_store_n(&packet->header,
                     HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << HSA_PACKET_HEADER_BARRIER,
                     __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, static_cast<hsa_signal_value_t>(index));
}

// The signal is armed and awaited without the runtime, and every other handle asks for no times.
// At the end its times are wiped, and two kernels follow that have no signal of the job's.
static void run_chain(hsa_queue_t *queue, hsa_executable_symbol_t kernel, job *work,
                      uint64_t count) {
    constexpr uint64_t NO_TIMES = 2 << 4;
    hsa_signal_t done{};
    CHECK(hsa_signal_create(1, 0, nullptr, &done));
    auto *body = reinterpret_cast<volatile amd_signal_t *>(done.handle);
    for (uint64_t i = 0; i < count; i++) {
        launch(queue, kernel, work, {done.handle | (i % 2 == 0 ? NO_TIMES : 0)});
        while (body->value != 0 || hsa_queue_load_read_index_relaxed(queue) <
                                       hsa_queue_load_write_index_relaxed(queue)) {
            sched_yield();
        }
        body->value = 1;
    }
    body->end_ts = 0;
    launch(queue, kernel, work, {});
    launch(queue, kernel, work, {});
    while (hsa_queue_load_read_index_relaxed(queue) < hsa_queue_load_write_index_relaxed(queue)) {
        sched_yield();
    }
}

static void run(int argc, char **argv, bool waits) {
    std::ifstream file(argv[1], std::ios::binary);
    const std::string code(std::istreambuf_iterator<char>(file), {});
    std::vector<hsa_agent_t> gpus;
    hsa_signal_t done{};
    CHECK(hsa_init());
    CHECK(hsa_iterate_agents(add_if_gpu, &gpus));
    CHECK(hsa_signal_create(6 * static_cast<int64_t>(gpus.size()), 0, nullptr, &done));
    auto *total = allocate<uint64_t>(gpus[0], 0);
    pause_at("ready");
    std::vector<hsa_queue_t *> queues;
    for (uint64_t index = 0; index < gpus.size(); index++) {
        const hsa_agent_t gpu = gpus[index];
        const hsa_executable_t executable = load(code, gpu);
        for (uint64_t tag : {100 * index + 100, 100 * index + 110}) {
            CHECK(hsa_queue_create(gpu, 256, HSA_QUEUE_TYPE_SINGLE, nullptr, nullptr, 0, 0,
                                   &queues.emplace_back()));
            for (const char *name : {"addD.kd", "copyD.kd", "copyD.kd"}) {
                hsa_executable_symbol_t kernel{};
                CHECK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &kernel));
                const job work{JOB_MAGIC, number_argument(argc, argv, 2, 300000), ++tag, total};
                launch(queues.back(), kernel, allocate(gpu, work), done);
            }
        }
    }
    while (waits && hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
                                              HSA_WAIT_STATE_BLOCKED) != 0) {
    }
    if (argc > 4) {
        hsa_executable_symbol_t kernel{};
        CHECK(hsa_executable_get_symbol_by_name(load(code, gpus[0]), "addD.kd", gpus.data(),
                                                &kernel));
        run_chain(queues[0], kernel, allocate(gpus[0], job{JOB_MAGIC, 2000, 1, total}),
                  number_argument(argc, argv, 4, 0));
    }
    printf("%lu\n", *total);
    for (hsa_queue_t *queue : queues) {
        CHECK(hsa_queue_destroy(queue));
    }
    CHECK(hsa_shut_down());
}

int main(int argc, char **argv) {
    uint64_t times = number_argument(argc, argv, 3, 1);
    do {
        run(argc, argv, times > 0);
    } while (times-- > 1);
}
