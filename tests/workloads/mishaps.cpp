// mishaps NAME [PATH | COUNT]: launches a kernel, and then has that mishap. All its processes
// together call hipGetErrorName as often as they print a dot.
#include "kernels.h"

#include <array>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <fstream>
#include <hsa/hsa.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <map>
#include <string>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static char **arguments;
static sigjmp_buf way_out;

static void call() { CHECK(hipGetErrorName(hipSuccess) == nullptr || write(1, ".", 1) != 1); }

static void launch(uint64_t nanoseconds) {
    model::softmax<<<1, 1>>>(job_of(nanoseconds, 1, nullptr), 1.0F);
}

static void begin_again() {
    execl(arguments[0], arguments[0], "none", nullptr);
    _exit(101);
}

static void forks() {
    launch(1000000);
    const pid_t child = fork();
    call();
    if (child == 0) {
        _exit(0);
    }
    waitpid(child, nullptr, 0);
}

static void reloads() {
    for (int i = 0; i < 3; i++) {
        void *library = dlopen(arguments[2], RTLD_NOW);
        CHECK(library == nullptr);
        reinterpret_cast<void (*)(const char *)>(dlsym(library, "roctxMarkA"))("loaded");
        CHECK(dlclose(library) != 0 || dlopen(arguments[2], RTLD_NOW | RTLD_NOLOAD) != nullptr);
    }
}

static void unmaps_an_argument() {
    void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(hipMalloc(static_cast<void **>(page), 64 << 20));
    CHECK(munmap(page, 4096));
}

static void jumps() {
    hsa_signal_t never{};
    CHECK(hsa_signal_create(1, 0, nullptr, &never));
    (void)signal(SIGUSR1, [](int) { siglongjmp(way_out, 1); });
    if (sigsetjmp(way_out, 1) == 0) {
        std::thread([waiter = pthread_self()] {
            usleep(200000);
            pthread_kill(waiter, SIGUSR1);
        }).detach();
        while (hsa_signal_wait_scacquire(never, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
                                         HSA_WAIT_STATE_ACTIVE) != 0) {
        }
    }
}

static void cancels() {
    struct farewell {
        ~farewell() { call(); }
    };
    const auto wait = [](void *) -> void * {
        const farewell at_the_end;
        launch(400000000);
        CHECK(hipDeviceSynchronize());
        while (true) {
            pause();
        }
    };
    pthread_t thread{};
    CHECK(pthread_create(&thread, nullptr, wait, nullptr));
    usleep(200000);
    CHECK(pthread_cancel(thread) != 0 || pthread_join(thread, nullptr) != 0);
}

// The cancellation takes effect as HIP opens the file.
static void cancels_inside_a_call() {
    struct farewell {
        ~farewell() { call(); }
    };
    const auto load = [](void *) -> void * {
        const farewell at_the_end;
        hipModule_t module = nullptr;
        CHECK(pthread_cancel(pthread_self()));
        (void)hipModuleLoad(&module, arguments[0]);
        _exit(102);
    };
    pthread_t thread{};
    CHECK(pthread_create(&thread, nullptr, load, nullptr) != 0 ||
          pthread_join(thread, nullptr) != 0);
}

[[gnu::noinline]] static void exhaust_memory() {
    // Nothing later writes this deep into the stack, so HIP's return address stays where it was.
    std::array<volatile char, 64 << 10> room;
    room[0] = 0;
    for (hipGraph_t graph = nullptr; hipGraphCreate(&graph, 0) == hipSuccess;) {
    }
    _exit(102);
}

[[gnu::noinline]] static void call_from_deeper() {
    std::array<volatile char, 128 << 10> room;
    room[0] = 0;
    call();
    room[1] = room[0];
}

static void catches_bad_alloc() {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit before{};
    CHECK(getrlimit(RLIMIT_AS, &before));
    const rlimit tight{pages * 4096 + (1 << 20), before.rlim_max};
    CHECK(setrlimit(RLIMIT_AS, &tight));
    try {
        exhaust_memory();
    } catch (const std::bad_alloc &) {
        CHECK(setrlimit(RLIMIT_AS, &before));
        call_from_deeper();
        call();
    }
    _exit(0);
}

static void starts_threads_one_by_one() {
    pause_at("ready");
    for (int i = 0; i < std::stoi(arguments[2]); i++) {
        std::thread(call).join();
    }
}

// Any other system call kills the process.
static void confined() {
    std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (const uint32_t allowed : {SYS_write, SYS_futex, SYS_sched_yield, SYS_ioctl, SYS_exit_group,
                                   SYS_clock_gettime, SYS_clock_nanosleep, SYS_brk, SYS_mmap}) {
        filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed, 0, 1));
        filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
    const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
    for (int i = 0; i < 1000; i++) {
        launch(1000);
    }
    CHECK(hipDeviceSynchronize());
    call();
    _exit(0);
}

static void crowds() {
    std::vector<std::thread> threads(1000);
    pthread_barrier_t all_alive;
    CHECK(pthread_barrier_init(&all_alive, nullptr, threads.size()));
    for (std::thread &thread : threads) {
        thread = std::thread([&] {
            call();
            launch(1000);
            pthread_barrier_wait(&all_alive);
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

// Each worker's threads end in any order, while a thread of the parent competes for their cores.
static void loses_workers() {
    std::atomic<bool> is_over{false};
    std::thread rival([&] {
        while (!is_over) {
            usleep(20);
        }
    });
    for (int i = 0; i < std::stoi(arguments[2]); i++) {
        std::array<int, 2> ends{};
        CHECK(pipe(ends.data()));
        const pid_t worker = fork();
        if (worker == 0) {
            CHECK(write(ends[1], "!", 1) != 1);
            for (int thread = 0; thread < 4; thread++) {
                std::thread(pause).detach();
            }
            // Memory makes the end of the last thread take a while.
            const std::vector<char> memory(2 << 20, 1);
            usleep(500);
            _exit(0);
        }
        char greeting = 0;
        CHECK(read(ends[0], &greeting, 1) != 1);
        CHECK(waitpid(worker, nullptr, 0) != worker);
        CHECK(close(ends[0]) + close(ends[1]));
    }
    is_over = true;
    rival.join();
}

static void reuses_an_id() {
    pid_t child = fork();
    for (int round = 0; round < 2; round++) {
        if (child == 0) {
            begin_again();
        }
        CHECK(waitpid(child, nullptr, 0) != child);
        clone_args same_id{};
        same_id.exit_signal = SIGCHLD;
        same_id.set_tid = reinterpret_cast<uint64_t>(&child);
        same_id.set_tid_size = 1;
        child = round == 0 ? static_cast<pid_t>(syscall(SYS_clone3, &same_id, sizeof same_id)) : 0;
    }
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> mishaps{
        {"none", [] {}},
        {"crashes", [] { (void)raise(SIGSEGV); }},
        {"exits", [] { _exit(3); }},
        {"forks", forks},
        {"execs", begin_again},
        {"reloads", reloads},
        {"jumps", jumps},
        {"unmaps_an_argument", unmaps_an_argument},
        {"cancels", cancels},
        {"cancels_inside_a_call", cancels_inside_a_call},
        {"catches_bad_alloc", catches_bad_alloc},
        {"starts_threads_one_by_one", starts_threads_one_by_one},
        {"confined", confined},
        {"crowds", crowds},
        {"loses_workers", loses_workers},
        {"reuses_an_id", reuses_an_id}};
    const auto mishap = mishaps.find(argc > 1 ? argv[1] : "");
    CHECK(mishap == mishaps.end());
    arguments = argv;
    launch(1000);
    CHECK(hipDeviceSynchronize());
    call();
    mishap->second();
    call();
    CHECK(hipDeviceSynchronize());
}
