// starts WAY PROGRAM VARIABLE...: runs the program through that function of libc's, with no
// variables but those.
#include "workload.h"

#include <array>
#include <fcntl.h>
#include <spawn.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for(pid_t child) {
    int status = 1;
    CHECK(waitpid(child, &status, 0) != child);
    return status;
}

static int start_child(const std::string &way, char **words, char **variables) {
    pid_t child = 0;
    if (way == "posix_spawn") {
        CHECK(posix_spawn(&child, words[0], nullptr, nullptr, words, variables));
    } else if (way == "posix_spawnp") {
        CHECK(posix_spawnp(&child, words[0], nullptr, nullptr, words, variables));
    } else if (way == "system") {
        return system(words[0]); // NOLINT(cert-env33-c)
    } else {
        FILE *input = popen(words[0], "w"); // NOLINT(cert-env33-c)
        return input == nullptr ? 1 : pclose(input);
    }
    return wait_for(child);
}

int main(int argc, char **argv) {
    CHECK(argc < 3);
    const std::string way = argv[1];
    char *program = argv[2];
    char **variables = argv + 3;
    std::array<char *, 2> words{program, nullptr};
    environ = variables;
    // So many words that some are passed on the stack. The program takes each for zero.
    const char *zero = "0";
    if (way == "execve") {
        execve(program, words.data(), variables);
    } else if (way == "execv") {
        execv(program, words.data());
    } else if (way == "execvp") {
        execvp(program, words.data());
    } else if (way == "execvpe") {
        execvpe(program, words.data(), variables);
    } else if (way == "execl") {
        CHECK(execl("/nowhere", zero, nullptr) != -1);
        execl(program, program, zero, zero, zero, zero, zero, zero, nullptr);
    } else if (way == "execlp") {
        execlp(program, program, nullptr);
    } else if (way == "execle") {
        execle(program, program, zero, zero, zero, zero, zero, nullptr, variables);
    } else if (way == "fexecve") {
        fexecve(open(program, O_RDONLY | O_CLOEXEC), words.data(), variables);
    } else if (way == "execveat") {
        execveat(AT_FDCWD, program, words.data(), variables, 0);
    } else {
        return start_child(way, words.data(), variables) != 0 ? 1 : 0;
    }
    return 1;
}
