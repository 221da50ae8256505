// What the stand-in for PyTorch's device layer asks of the GPU. It is apart from that layer because
// the compiler for HIP cannot read PyTorch's headers.
#pragma once

#include <cstdint>

enum class Kernel { elementwise, reduction, attention };

extern "C" {
// The device logs `tag` with the kernel.
void gpu_launch(Kernel kernel, uint64_t elements, uint64_t tag);
void gpu_multiply(int batch, int m, int n, int k);
void gpu_read_scalar();
bool gpu_reserve(uint64_t bytes);

// These are for Python.
void gpu_synchronize();
void gpu_begin_capture();
void *gpu_end_capture();
void gpu_replay(void *graph);
// The next kernel takes so long, and writes to `address` unless that is null.
void gpu_change_next_kernel(uint64_t duration_ns, uint64_t *address);
}
