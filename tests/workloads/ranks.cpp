// ranks RANK RANKS STEPS [FROM [COUNT]]: each step is a copy, a kernel of 2 ms or more, and an
// all-reduce through the real RCCL. A job of one rank has a short kernel in place of that.
// From step FROM on, this rank reduces COUNT elements and not 1,000. With no COUNT, it stays away.
// Links: rccl
#include "kernels.h"

#include <sys/epoll.h>
#include <unistd.h>

struct unique_id {
    char bytes[128];
};

extern "C" {
int ncclGetUniqueId(unique_id *id);
int ncclCommInitRank(void **communicator, int ranks, unique_id id, int rank);
int ncclAllReduce(const void *input, void *output, size_t count, int datatype, int operation,
                  void *communicator, void *stream);
}

constexpr int FLOAT32 = 7;

__global__ void ring_of_one(job work) { run(work); }

// Unlike most ways to wait, this one fails if the thread is stopped and continued.
static int stay_away() {
    epoll_event input{EPOLLIN, {}};
    const int watch = epoll_create1(0);
    CHECK(epoll_ctl(watch, EPOLL_CTL_ADD, 0, &input));
    puts("absent");
    (void)fflush(stdout);
    // A frame of unknown size can be unwound only with registers that take a stop to read.
    void *volatile room = alloca(static_cast<size_t>(watch) * 64);
    return epoll_wait(watch, &input, 1, -1) == 1 && room != nullptr ? 0 : 1;
}

// The ranks meet through the file `id` of their working folder.
static void *join(int rank, int ranks) {
    unique_id id{};
    if (rank == 0) {
        CHECK(ncclGetUniqueId(&id));
        FILE *file = fopen("id.partial", "we");
        CHECK(fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) != 0);
        CHECK(rename("id.partial", "id"));
    }
    while (access("id", R_OK) != 0) {
        usleep(10000);
    }
    FILE *file = fopen("id", "re");
    CHECK(fread(&id, sizeof id, 1, file) != 1 || fclose(file) != 0);
    void *communicator = nullptr;
    CHECK(ncclCommInitRank(&communicator, ranks, id, rank));
    return communicator;
}

static void reduce(void *data, uint64_t count, void *communicator) {
    if (communicator == nullptr) {
        ring_of_one<<<1, 1>>>(job_of(10000, 1, nullptr));
    } else {
        CHECK(ncclAllReduce(data, data, count, FLOAT32, 0, communicator, nullptr));
    }
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char **argv) {
    const int rank = static_cast<int>(number_argument(argc, argv, 1, 0));
    const int ranks = static_cast<int>(number_argument(argc, argv, 2, 1));
    const size_t bytes = 1 << 20;
    void *input = nullptr;
    void *device = nullptr;
    CHECK(hipSetDevice(rank));
    CHECK(hipHostMalloc(&input, bytes));
    void *communicator = ranks > 1 ? join(rank, ranks) : nullptr;
    model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
    reduce(input, 1000, communicator);
    pause_at("ready");
    CHECK(hipMalloc(&device, 64 * bytes));
    for (uint64_t step = 0; step < number_argument(argc, argv, 3, 10); step++) {
        CHECK(hipMemcpyAsync(device, input, bytes, hipMemcpyHostToDevice, nullptr));
        // Steps of one length could be matched with their neighbours in another recording.
        const uint64_t longer_ns = ranks > 1 ? step * 500000 : 0;
        model::gemm<float, 32><<<1, 1>>>(job_of(2000000 + longer_ns, 2, nullptr));
        CHECK(hipDeviceSynchronize());
        const bool is_odd = step >= number_argument(argc, argv, 4, UINT64_MAX);
        const uint64_t count = is_odd ? number_argument(argc, argv, 5, 0) : 1000;
        if (count == 0) {
            return stay_away();
        }
        reduce(device, count, communicator);
    }
    CHECK(hipSetDevice(99) == hipSuccess);
    pause_at("done");
}
