// disturbed HOW: runs kernels of 2 ms, while something that is no fault of its own happens.
//
// evicted: the driver evicts it ten times for 40 ms. events: the driver tells of one event of each
// other kind, and writes two malformed lines. Anything else: nothing, but it pauses half way.
#include "kernels.h"

#include <dlfcn.h>
#include <string>
#include <thread>
#include <unistd.h>

template <typename Function> static Function *of_device(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    CHECK(function == nullptr);
    return reinterpret_cast<Function *>(function);
}

static void tell(const std::string &text) {
    of_device<void(uint32_t, const char *, uint32_t)>("sim_tell")(0, text.c_str(), text.size());
}

static std::string stamp() {
    timespec now = {};
    clock_gettime(CLOCK_BOOTTIME, &now);
    return std::to_string(now.tv_sec * 1000000000 + now.tv_nsec) + " -" + std::to_string(getpid());
}

static void tell_of_each_kind() {
    tell("7 " + stamp() + " @7f000(3e8) W\n");
    tell("5 " + stamp() + " @7f000(200) 0->3e8 0:0 1\n");
    usleep(1000);
    tell("6 " + stamp() + " @7f000(200) 0->3e8 1 0\n");
    tell("8 " + stamp() + " @7f000(3e8) M\n");
    tell("b " + stamp() + " @7f000(10) 3e8 2\n");
    tell("9 not a time\n");
    tell("\xff\xfe\n");
    tell("2 4:1\n");
    tell("e " + stamp() + " 17\n");
    tell("3 1 job hang\n");
    tell("4 1 job hang\n");
}

static void run_kernels(int count) {
    for (int i = 0; i < count; i++) {
        model::gemm<float, 32><<<1, 64>>>(job_of(2000000, 1, nullptr));
    }
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char **argv) {
    const std::string how = argc > 1 ? argv[1] : "";
    run_kernels(1);
    pause_at("ready");
    while (of_device<uint32_t()>("sim_readers")() == 0) {
        usleep(1000);
    }
    std::thread driver([&] {
        for (int i = 0; how == "evicted" && i < 10; i++) {
            usleep(20000);
            of_device<void(uint32_t)>("sim_evict")(40000);
        }
        if (how == "events") {
            tell_of_each_kind();
        }
    });
    run_kernels(250);
    driver.join();
    pause_at("half");
    run_kernels(250);
}
