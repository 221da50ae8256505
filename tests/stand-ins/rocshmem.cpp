// A stand-in for librocshmem. As in the real one, an operation on a stream is a kernel.
#include "rocshmem.h"
#include "kernels.h"

__global__ void putmem_kernel(job work) { run(work); }

void rocshmem::rocshmem_putmem_on_stream(void * /*dest*/, const void * /*source*/, size_t nelems,
                                         int /*pe*/, hipStream_t stream) {
    putmem_kernel<<<1, 1, 0, stream>>>(job_of(1000, nelems, nullptr));
}

int rocshmem::rocshmem_my_pe() { return 3; }
