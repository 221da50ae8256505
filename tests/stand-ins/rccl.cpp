// A stand-in for librccl. A collective is one kernel, through the real HIP.
#include "kernels.h"
#include "media.h"

__global__ void ring_reduce(job work) { run(work); }

int ncclCommInitRank(void **communicator, int /*ranks*/, unique_id /*id*/, int /*rank*/) {
    static int the_communicator;
    *communicator = &the_communicator;
    return 0;
}

int ncclAllReduce(const void * /*input*/, void * /*output*/, size_t count, int /*datatype*/,
                  int /*operation*/, void * /*communicator*/, void *stream) {
    ring_reduce<<<8, 256, 0, static_cast<hipStream_t>(stream)>>>(job_of(count * 10, 1, nullptr));
    return hipStreamSynchronize(static_cast<hipStream_t>(stream));
}
