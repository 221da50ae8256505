// A stand-in for the device layer of PyTorch for ROCm. The CPU still does the arithmetic, and each
// operator that would launch a kernel on a GPU launches one.

#include "torch_gpu.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <torch/library.h>

#include <mutex>
#include <unordered_map>

namespace {

// PyTorch has no kernel for this key, so every operator goes on to the kernel that it would have
// had.
constexpr auto KEY = c10::DispatchKey::TESTING_ONLY_GenericMode;
constexpr size_t SEGMENT_BYTES = 20 << 20;

// A loader's workers leave the GPU alone.
bool is_forked = false;
// What the CPU's kernel calls in turn would all be part of one kernel on a GPU.
thread_local bool is_in_kernel = false;

bool has_any(const std::string &name, std::initializer_list<const char *> parts) {
    const auto is_in_name = [&](const char *part) { return name.find(part) != std::string::npos; };
    return std::any_of(parts.begin(), parts.end(), is_in_name);
}

bool computes(const c10::OperatorHandle &op) {
    const auto &results = op.schema().returns();
    const c10::AliasInfo *alias = results.empty() ? nullptr : results[0].alias_info();
    const bool is_view = alias != nullptr && !alias->isWrite();
    const std::string &name = op.schema().name();
    const bool has_kernel =
        op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || name == "aten::copy_";
    return has_kernel && !is_view && !has_any(name, {"empty", "resize_", "set_", "_choice"});
}

// The tests work it out in the same way, from the operator that a trace gives the kernel.
uint64_t tag_of(const std::string &name) {
    uint64_t tag = 0;
    for (const char character : name) {
        tag = (tag * 31 + character) % 1000000007;
    }
    return tag;
}

void launch(const std::string &name, c10::ArrayRef<c10::IValue> inputs) {
    if (name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm") {
        const size_t first = name == "aten::addmm" ? 1 : 0;
        const at::Tensor &left = inputs[first].toTensor();
        const at::Tensor &right = inputs[first + 1].toTensor();
        const auto size = [](int64_t size) { return static_cast<int>(size); };
        return gpu_multiply(left.dim() == 3 ? size(left.size(0)) : 1, size(left.size(-2)),
                            size(right.size(-1)), size(left.size(-1)));
    }
    if (name == "aten::_local_scalar_dense") {
        return gpu_read_scalar();
    }
    Kernel kernel =
        has_any(name, {"sum", "mean", "max", "loss"}) ? Kernel::reduction : Kernel::elementwise;
    kernel = has_any(name, {"attention"}) ? Kernel::attention : kernel;
    const bool has_tensor =
        !inputs.empty() && inputs[0].isTensor() && inputs[0].toTensor().defined();
    gpu_launch(kernel, has_tensor ? inputs[0].toTensor().numel() : 1, tag_of(name));
}

void on_operator(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                 torch::jit::Stack *stack) {
    const c10::DispatchKeySet rest =
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, KEY);
    const bool is_on_cpu = rest.highestBackendKey() == c10::BackendComponent::CPUBit &&
                           !rest.has(c10::DispatchKey::Python);
    if (is_forked || is_in_kernel || !is_on_cpu || !computes(op)) {
        return op.redispatchBoxed(rest, stack);
    }
    launch(op.schema().name(), torch::jit::last(*stack, op.schema().arguments().size()));
    is_in_kernel = true;
    const auto leave = c10::make_scope_exit([] { is_in_kernel = false; });
    op.redispatchBoxed(rest, stack);
}

// Like PyTorch's caching allocator, it takes segments from HIP, keeps them, and reports each
// tensor.
class Allocator final : public c10::Allocator {
    static inline std::mutex mutex;
    static inline auto &sizes = *new std::unordered_map<void *, size_t>;
    static inline size_t in_use = 0;
    static inline size_t reserved = 0;

    static c10::Device gpu() { return {c10::DeviceType::CUDA, 0}; }

    static void reserve_for(size_t bytes) {
        const size_t segment = std::max(bytes, SEGMENT_BYTES);
        if (!gpu_reserve(segment)) {
            c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(bytes), in_use, reserved, gpu());
            TORCH_CHECK_WITH(OutOfMemoryError, false, "HIP out of memory");
        }
        reserved += segment;
    }

    static void release(void *data) {
        if (!is_forked) {
            const std::lock_guard lock(mutex);
            const size_t bytes = sizes.extract(data).mapped();
            in_use -= bytes;
            c10::reportMemoryUsageToProfiler(data, -static_cast<int64_t>(bytes), in_use, reserved,
                                             gpu());
        }
        c10::free_cpu(data);
    }

  public:
    c10::DataPtr allocate(size_t bytes) override {
        if (is_forked || bytes == 0) {
            void *data = c10::alloc_cpu(bytes);
            return {data, data, c10::free_cpu, c10::DeviceType::CPU};
        }
        const std::lock_guard lock(mutex);
        if (in_use + bytes > reserved) {
            reserve_for(bytes);
        }
        void *data = c10::alloc_cpu(bytes);
        sizes[data] = bytes;
        in_use += bytes;
        c10::reportMemoryUsageToProfiler(data, static_cast<int64_t>(bytes), in_use, reserved,
                                         gpu());
        return {data, data, release, c10::DeviceType::CPU};
    }

    [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
};

} // namespace

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
    library.fallback(torch::CppFunction::makeFromBoxedFunction<on_operator>());
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
}

// From now on the calling thread's operators launch kernels, and all tensors count as on the GPU.
extern "C" void gpu_use() {
    static Allocator *const allocator = new Allocator;
    c10::SetAllocator(c10::DeviceType::CPU, allocator, 1);
    c10::impl::tls_set_dispatch_key_included(KEY, true);
}
