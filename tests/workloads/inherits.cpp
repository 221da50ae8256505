// inherits: prints all that it was started with, and then how often it gets each signal.
// inherits spare: prints how many descriptors and threads, and how much address space, it can take.
#include "kernels.h"

#include <array>
#include <atomic>
#include <csignal>
#include <fcntl.h>
#include <fstream>
#include <set>
#include <string>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>
#include <vector>

static std::array<std::atomic<int>, NSIG> counts;
static std::atomic<int> queued_value;

static void run_kernels() {
    for (int i = 0; i < 10; i++) {
        model::softmax<<<1, 1>>>(job_of(1000, 1, nullptr), 1.0F);
        CHECK(hipDeviceSynchronize());
    }
}

static void print_lines(const char *path, const std::set<std::string> &keys) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        if (keys.empty() || keys.count(line.substr(0, line.find(':'))) != 0) {
            puts(line.c_str());
        }
    }
}

static void print_descriptors() {
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        if (fcntl(descriptor, F_GETFD) >= 0) {
            printf("descriptor %d\n", descriptor);
        }
    }
}

static void print_inheritance(char **words) {
    print_descriptors();
    print_lines("/proc/self/status", {"Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "CapEff",
                                      "NoNewPrivs", "Seccomp", "Cpus_allowed"});
    for (const char *path : {"/proc/self/limits", "/proc/self/personality", "/proc/self/cgroup",
                             "/proc/self/oom_score_adj"}) {
        print_lines(path, {});
    }
    itimerval alarm{};
    CHECK(getitimer(ITIMER_REAL, &alarm));
    printf("alarm in %ld hours, nice %d\n", alarm.it_value.tv_sec / 3600, nice(0));
    for (char **word = words; *word != nullptr; word++) {
        printf("word %s\n", *word);
    }
    for (char **variable = environ; *variable != nullptr; variable++) {
        printf("variable %s\n", *variable);
    }
}

// The last real-time signal ends a round.
static void count_signals() {
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int number, siginfo_t *info, void *) {
        queued_value += info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
        counts[number]++;
    };
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, &action, nullptr);
    }
    sigset_t none;
    sigemptyset(&none);
    CHECK(pthread_sigmask(SIG_SETMASK, &none, nullptr));
    for (int round = 0; round < 3; round++) {
        printf("round %d\n", round);
        (void)fflush(stdout);
        while (counts[SIGRTMAX] == 0) {
            usleep(1000);
        }
        for (int number = 1; number < NSIG; number++) {
            printf("%d", counts[number].exchange(0));
        }
        printf(" %d\n", queued_value.exchange(0));
    }
}

static int spare_threads() {
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) != 0 || pthread_attr_setstacksize(&small, 64 << 10) != 0);
    const auto stay = [](void *) -> void * {
        while (true) {
            pause();
        }
    };
    int count = 0;
    for (pthread_t thread{}; count < 64 && pthread_create(&thread, &small, stay, nullptr) == 0;) {
        count++;
    }
    return count;
}

static void print_spare() {
    std::vector<int> descriptors;
    descriptors.reserve(4096);
    while (descriptors.size() < 4096 && descriptors.emplace_back(dup(1)) >= 0) {
    }
    for (const int descriptor : descriptors) {
        close(descriptor);
    }
    size_t mebibytes = 0;
    for (size_t step = size_t{1} << 20; step > 0; step /= 2) {
        const size_t bytes = (mebibytes + step) << 20;
        void *place = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (place != MAP_FAILED) {
            mebibytes += step;
            munmap(place, bytes);
        }
    }
    printf("%zu %zu %d\n", descriptors.size(), mebibytes, spare_threads());
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "spare") == 0) {
        CHECK(hipInit(0));
        pause_at("ready");
        run_kernels();
        print_spare();
        return 0;
    }
    print_inheritance(argv);
    // No thread of the runtime's is to take a signal, so that they are handled in order.
    sigset_t all;
    sigfillset(&all);
    CHECK(pthread_sigmask(SIG_SETMASK, &all, nullptr));
    run_kernels();
    print_descriptors();
    count_signals();
}
