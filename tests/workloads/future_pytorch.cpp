// Calls one operator three times.
// Links: torch_cpu

#include "kernels.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): it is PyTorch's name.
namespace at::_ops::add_Tensor {
void call();
}

int main() {
    for (int index = 0; index < 3; index++) {
        at::_ops::add_Tensor::call();
    }
    CHECK(hipDeviceSynchronize());
}
