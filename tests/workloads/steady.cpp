// steady [OBSTACLE]: three threads copy, launch and check their results until standard input ends.
// `seccomp` is an obstacle to injection. These are none: `sandbox`, a filter that allows it;
// `tool`, which has HIP's activity callback; and `signals`, which handles those that are usually
// ignored.
#include "kernels.h"

#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <thread>
#include <vector>

constexpr size_t BYTES = 1 << 20;
static std::atomic<bool> stopping;
static std::atomic<uint64_t> other_tool_calls;

static int other_tool(int /*domain*/, uint32_t /*operation*/, void * /*data*/) {
    other_tool_calls++;
    return -1;
}

static void kill_on(uint32_t call) {
    std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    const sock_fprog program{filter.size(), filter.data()};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void set_up(const std::string &obstacle) {
    if (obstacle == "tool") {
        void *registrar = dlsym(RTLD_DEFAULT, "hipRegisterTracerCallback");
        reinterpret_cast<void (*)(decltype(other_tool) *)>(registrar)(other_tool);
    } else if (obstacle == "signals") {
        (void)signal(SIGURG, [](int) { _Exit(101); });
        (void)signal(SIGWINCH, [](int) { _Exit(101); });
    } else if (!obstacle.empty()) {
        kill_on(obstacle == "seccomp" ? SYS_memfd_create : SYS_mount);
    }
}

static void work(uint32_t thread) {
    hipStream_t stream = nullptr;
    void *input = nullptr;
    void *device = nullptr;
    CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    CHECK(hipHostMalloc(&input, BYTES));
    CHECK(hipMalloc(&device, BYTES));
    uint64_t *total = new_total();
    // State of the thread's own, which borrowing it must leave as it was.
    CHECK(fesetround(FE_UPWARD));
    for (uint64_t step = 1, expected = 0; !stopping; step++) {
        const uint64_t tag = 4 * step + thread;
        CHECK(hipMemcpyAsync(device, input, BYTES, hipMemcpyHostToDevice, stream));
        model::gemm<float, 16><<<dim3(step, thread), 1, 0, stream>>>(job_of(200000, tag, total));
        CHECK(hipStreamSynchronize(stream));
        expected += tag;
        sigset_t blocked;
        CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &blocked));
        CHECK(*total != expected || fegetround() != FE_UPWARD || sigismember(&blocked, SIGTERM));
    }
}

int main(int argc, char **argv) {
    CHECK(hipInit(0));
    model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
    CHECK(hipDeviceSynchronize());
    set_up(argc > 1 ? argv[1] : "");
    std::array threads{std::thread(work, 1), std::thread(work, 2), std::thread(work, 3)};
    pause_at("running");
    const uint64_t calls_before = other_tool_calls;
    CHECK(hipDeviceSynchronize());
    stopping = true;
    for (std::thread &thread : threads) {
        thread.join();
    }
    puts(other_tool_calls > calls_before ? "the other tool still hears" : "right");
}
