// Two functions of the stand-in for librocshmem, which is a C++ library.
#pragma once

#include <hip/hip_runtime.h>

namespace rocshmem {

void rocshmem_putmem_on_stream(void *dest, const void *source, size_t nelems, int pe,
                               hipStream_t stream);
int rocshmem_my_pe();

} // namespace rocshmem
