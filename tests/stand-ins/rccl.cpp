// A stand-in for librccl. A collective is one kernel, through the real HIP. Ranks meet in the file
// `meeting` of their working folder, and no rank's kernel ends before every rank's has begun.
#include "kernels.h"
#include "media.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

__global__ void ring_reduce(job work) { run(work); }

struct fellowship {
    int ranks, meeting;
    off_t arrivals;
    volatile uint64_t *state;
};

int ncclGetUniqueId(unique_id * /*id*/) { return 0; }

int ncclCommInitRank(void **communicator, int ranks, unique_id /*id*/, int /*rank*/) {
    static fellowship the_only{ranks, -1, 0, nullptr};
    if (ranks > 1) {
        the_only.meeting = open("meeting", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        the_only.state = new_total();
    }
    *communicator = &the_only;
    return 0;
}

static void meet(fellowship &all) {
    while (*all.state != JOB_BEGUN) {
        usleep(20);
    }
    CHECK(write(all.meeting, ".", 1) != 1);
    all.arrivals += all.ranks;
    for (struct stat file{}; fstat(all.meeting, &file) == 0 && file.st_size < all.arrivals;) {
        usleep(100);
    }
    *all.state = JOB_RELEASED;
}

int ncclAllReduce(const void * /*input*/, void * /*output*/, size_t count, int /*datatype*/,
                  int /*operation*/, void *communicator, void *stream) {
    fellowship &all = *static_cast<fellowship *>(communicator);
    const job work = job_of(all.ranks > 1 ? JOB_UNTIL_RELEASED : count * 10, 1,
                            const_cast<uint64_t *>(all.state));
    ring_reduce<<<8, 256, 0, static_cast<hipStream_t>(stream)>>>(work);
    if (all.ranks > 1) {
        meet(all);
    }
    return hipStreamSynchronize(static_cast<hipStream_t>(stream));
}
