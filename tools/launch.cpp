#include "tools/launch.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <system_error>

#include "tools/foreground.hpp"

namespace braid::tools {

void replace_with(const CommandLine& command, void (*on_failure)()) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    execvp(arguments.front(), arguments.data());
    const int error = errno;
    if (on_failure != nullptr) on_failure();
    fmt::print(stderr, "braid: cannot run '{}': {}\n", command.front(), std::strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

int fork_dependent() {
    std::fflush(nullptr);
    const int parent = getpid();
    const int child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(1);
    return child;
}

void rename_process(const char* name) {
    prctl(PR_SET_NAME, name);
    std::ifstream arguments("/proc/self/cmdline");
    const std::streamsize size = arguments.ignore(std::numeric_limits<std::streamsize>::max()).gcount();
    // The arguments lie one after another, from the first on.
    if (size > 0) std::strncpy(program_invocation_name, name, size - 1);
}

int run_and_wait(const CommandLine& command) {
    const int status = run_in_foreground([&] { replace_with(command); });
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace braid::tools
