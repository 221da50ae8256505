// Three times, one stream runs a long kernel, and another waits for its event and runs a short one.
// The second stream then puts memory. It prints the addresses of the event and of its kernels.
// Links: rocshmem
#include "kernels.h"
#include "rocshmem.h"

int main() {
    hipStream_t producer = nullptr;
    hipStream_t consumer = nullptr;
    hipEvent_t produced = nullptr;
    CHECK(hipStreamCreateWithFlags(&producer, hipStreamNonBlocking));
    CHECK(hipStreamCreateWithFlags(&consumer, hipStreamNonBlocking));
    CHECK(hipEventCreateWithFlags(&produced, hipEventDisableTiming));
    // The first launch on each stream is slow, and the event could be done before its wait.
    for (hipStream_t stream : {producer, consumer}) {
        model::softmax<<<9, 1, 0, stream>>>(job_of(1000, 9, nullptr), 1.0F);
    }
    uint64_t *state = new_total();
    for (uint32_t round = 1; round <= 3; round++) {
        model::gemm<float, 16><<<round, 1, 0, producer>>>(job_of(JOB_UNTIL_RELEASED, round, state));
        CHECK(hipEventRecord(produced, producer));
        CHECK(hipStreamWaitEvent(consumer, produced, 0));
        model::softmax<<<round, 1, 0, consumer>>>(job_of(1000, round, nullptr), 1.0F);
        while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != JOB_BEGUN) {
        }
        __atomic_store_n(state, JOB_RELEASED, __ATOMIC_RELEASE);
        CHECK(hipStreamSynchronize(consumer));
    }
    rocshmem::rocshmem_putmem_on_stream(state, state, 8, rocshmem::rocshmem_my_pe(), consumer);
    CHECK(hipDeviceSynchronize());
    printf("%lu %lu\n", reinterpret_cast<uintptr_t>(produced),
           reinterpret_cast<uintptr_t>(&model::gemm<float, 16>));
}
