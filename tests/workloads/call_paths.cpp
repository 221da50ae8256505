// call_paths COUNT [DEPTH]: launches kernels by two paths through code with no frame pointers, and
// makes COUNT cheap calls at the end of a third.
#include "kernels.h"

static uint64_t count;

static inline __attribute__((always_inline)) void inlined_launch(uint64_t kernel_ns) {
    model::softmax<<<1, 1>>>(job_of(kernel_ns, 1, nullptr), 1.0F); // at inlined_launch
}

__attribute__((noinline)) void forward() {
    inlined_launch(3000000); // at forward
    CHECK(hipStreamSynchronize(nullptr));
}

// It realigns its stack, and then grows it by an amount that only it knows.
__attribute__((noinline)) void backward(size_t bytes) {
    alignas(256) volatile char aligned[256];
    auto *grown = static_cast<volatile char *>(alloca(bytes));
    aligned[0] = grown[0] = 1;
    inlined_launch(1000000); // at backward
    CHECK(hipStreamSynchronize(nullptr));
}

// NOLINTNEXTLINE(misc-no-recursion)
__attribute__((noinline)) void descend(uint64_t depth) {
    if (depth > 1) {
        descend(depth - 1);
        asm volatile("");
        return;
    }

    for (uint64_t i = 0; i < count; i++) {
        CHECK(hipFree(nullptr));
    }
}

int main(int argc, char **argv) {
    count = number_argument(argc, argv, 1, 1000);
    CHECK(hipInit(0));
    pause_at("ready");
    for (size_t step = 1; step <= 10; step++) {
        forward(); // at main
        backward(step * 1000);
    }
    descend(number_argument(argc, argv, 2, 26));
}
