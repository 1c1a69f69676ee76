#include "tests/shm/costs.hpp"

#include <dirent.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "tests/shm/system_calls.hpp"

namespace braid::test {

std::size_t unix_sockets_named(const std::string& part) {
    std::size_t count = 0;
    std::ifstream sockets("/proc/self/net/unix");
    for (std::string line; std::getline(sockets, line);) count += line.find(part) != std::string::npos;
    return count;
}

std::vector<Bytes> segment_mappings() {
    std::vector<Bytes> segments;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:braid-segment") == std::string::npos) continue;
        std::size_t dash = 0;
        const std::uintptr_t start = std::stoull(line, &dash, 16);
        const std::uintptr_t end = std::stoull(line.substr(dash + 1), nullptr, 16);
        segments.emplace_back(reinterpret_cast<std::byte*>(start), end - start);
    }
    return segments;
}

std::size_t largest_segment_bytes() {
    std::size_t largest = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code error;
        const std::string target = std::filesystem::read_symlink(entry, error);
        struct stat status{};
        if (!target.starts_with("/memfd:braid-segment") || stat(entry.path().c_str(), &status) != 0) continue;
        largest = std::max<std::size_t>(largest, status.st_blocks * 512);
    }
    return largest;
}

std::size_t count_entries(const char* path) {
    DIR* folder = opendir(path);
    std::size_t count = 0;
    while (readdir(folder) != nullptr) ++count;
    closedir(folder);
    return count - 2;  // Less . and ..
}

std::size_t open_descriptors() {
    return count_entries("/proc/self/fd");
}

struct SystemCalls::Listener {
    std::atomic<int> descriptor = -1;
    std::array<std::atomic<std::size_t>, 1024> calls{};
};

// Seccomp holds each call until a second thread has counted it.
SystemCalls::SystemCalls() : listener_(std::make_shared<Listener>()) {
    std::thread([listener = listener_] {
        while (listener->descriptor < 0) std::this_thread::yield();
        for (;;) {
            seccomp_notif call{};
            if (ioctl(listener->descriptor, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
            ++listener->calls[call.data.nr % listener->calls.size()];
            seccomp_notif_resp answer{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
            ioctl(listener->descriptor, SECCOMP_IOCTL_NOTIF_SEND, &answer);
        }
    }).detach();
    // Freeing the program must make no system call before the listener is known.
    listener_->descriptor =
        install_filter({BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)}, SECCOMP_FILTER_FLAG_NEW_LISTENER);
}

std::map<long, std::size_t> SystemCalls::during(const std::function<void()>& work) {
    for (auto& count : listener_->calls) count = 0;
    work();
    std::map<long, std::size_t> made;
    for (std::size_t number = 0; number < listener_->calls.size(); ++number) {
        if (listener_->calls[number] != 0) made[number] = listener_->calls[number];
    }
    return made;
}

std::vector<std::size_t> count_instructions(int repeats,
                                            const std::function<void(std::function<void(Work)>)>& prepare) {
    const pid_t child = checked(fork(), "fork");
    if (child == 0) {
        checked(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr), "ptrace");
        prepare([&](const Work& work) {
            for (;;) {
                raise(SIGUSR1);
                work();
            }
        });
        _exit(1);
    }
    std::vector<std::size_t> counts;
    std::size_t steps = 0;
    int status = 0;
    while (std::ssize(counts) <= repeats && waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        if (WSTOPSIG(status) == SIGUSR1) counts.push_back(std::exchange(steps, 0));
        ++steps;
        ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr);
    }
    if (!WIFSTOPPED(status)) throw std::runtime_error("the measured process ended");
    kill(child, SIGKILL);
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) continue;
    counts.erase(counts.begin());
    return counts;
}

}  // namespace braid::test
