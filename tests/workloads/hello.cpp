// hello [SIGNAL]: ten HIP calls around one kernel. Then it raises that signal.
#include "kernels.h"

#include <csignal>
#include <vector>

int main(int argc, char **argv) {
    hipDeviceProp_t properties{};
    CHECK(hipGetDeviceProperties(&properties, 0));
    std::vector<char> text(4 << 20, 'h');
    void *input = nullptr;
    void *output = nullptr;
    CHECK(hipMalloc(&input, text.size()));
    CHECK(hipMalloc(&output, text.size()));
    CHECK(hipMemcpy(input, text.data(), text.size(), hipMemcpyHostToDevice));
    model::softmax<<<2, 32>>>(job_of(5000, 1, nullptr), 1.0F);
    CHECK(hipMemcpy(text.data(), output, text.size(), hipMemcpyDeviceToHost));
    CHECK(hipFree(input));
    CHECK(hipFree(output));
    return raise(static_cast<int>(number_argument(argc, argv, 1, 0)));
}
