#include "tools/launch.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <stdexcept>
#include <system_error>

#include <braid/types.hpp>

#include "tools/foreground.hpp"

namespace braid::tools {
namespace {

std::string directory_of(const std::string& path) {
    return path.substr(0, path.rfind('/'));
}

std::string directory_of_libbraid() {
    Dl_info library{};
    char path[PATH_MAX];
    if (!dladdr(version(), &library) || !realpath(library.dli_fname, path)) {
        throw std::runtime_error("cannot tell where libbraid.so was loaded from");
    }
    return directory_of(path);
}

void append_to(const char* variable, const std::string& item) {
    const char* before = std::getenv(variable);
    const std::string value = before && *before ? fmt::format("{}:{}", before, item) : item;
    setenv(variable, value.c_str(), 1);
}

}  // namespace

std::string find_library(const std::string& file, const std::string& folder, const std::string& feature) {
    const std::string directory = directory_of_libbraid();
    for (const std::string& place : {directory, fmt::format("{}/{}", directory, folder)}) {
        std::string path = fmt::format("{}/{}", place, file);
        if (access(path.c_str(), R_OK) == 0) return path;
    }
    throw std::runtime_error(
        fmt::format("{} is not in {}; build Braid with -D{}=enabled", file, directory, feature));
}

void add_to_preload(const std::string& library) {
    if (library.find(':') != std::string::npos) {
        throw std::runtime_error(fmt::format("cannot preload {}: move it to a path with no colon", library));
    }
    if (library.find(' ') == std::string::npos) return append_to("LD_PRELOAD", library);
    // The loader splits LD_PRELOAD at spaces too, but not its search path.
    append_to("LD_LIBRARY_PATH", directory_of(library));
    append_to("LD_PRELOAD", library.substr(library.rfind('/') + 1));
}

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
