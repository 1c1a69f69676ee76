#include "tests/shm/probes.hpp"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

namespace {

std::atomic<int> attaches_to_go = 0;
std::function<void()> attach_action;

void count_attach() {
    if (attaches_to_go == 0) return;
    if (--attaches_to_go == 0) attach_action();
}

long checked(long result, const char* what) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), what);
    return result;
}

int install_filter(std::vector<sock_filter> program, unsigned flags) {
    const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
    checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    return checked(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter), "seccomp");
}

}  // namespace

// These stand in front of the C library's.
ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count, const iovec* remote,
                         unsigned long remote_count, unsigned long flags) noexcept {
    count_attach();
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long local_count, const iovec* remote,
                          unsigned long remote_count, unsigned long flags) noexcept {
    count_attach();
    return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

namespace braid::test {

void forbid(long system_call) {
    install_filter(
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<unsigned>(system_call), 0, 1),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)},
        SECCOMP_FILTER_FLAG_TSYNC);
}

void forbid_attach() {
    forbid(SYS_process_vm_readv);
    forbid(SYS_process_vm_writev);
}

void before_attach(int nth, std::function<void()> action) {
    attach_action = std::move(action);
    attaches_to_go = nth;
}

bool is_stopped(pid_t process) {
    std::string line;
    std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line);
    return line.find(") T ") != std::string::npos;
}

void become_user(uid_t user) {
    checked(setresuid(user, user, user), "setresuid");
}

void become_nobody() {
    become_user(65534);
}

void isolate(const std::vector<const char*>& folders) {
    checked(unshare(CLONE_NEWNS | CLONE_NEWNET), "unshare");
    checked(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
    for (const char* folder : folders) checked(mount("none", folder, "tmpfs", 0, nullptr), folder);
}

void allow_many_descriptors() {
    rlimit limit{};
    checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void leave_address_space(std::size_t bytes) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit limit{};
    checked(getrlimit(RLIMIT_AS, &limit), "getrlimit");
    limit.rlim_cur = pages * getpagesize() + bytes;
    checked(setrlimit(RLIMIT_AS, &limit), "setrlimit");
}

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

std::size_t limit_descriptors(std::size_t limit) {
    rlimit setting{};
    checked(getrlimit(RLIMIT_NOFILE, &setting), "getrlimit");
    const std::size_t old = std::exchange(setting.rlim_cur, limit);
    checked(setrlimit(RLIMIT_NOFILE, &setting), "setrlimit");
    return old;
}

std::vector<Descriptor> take_descriptors(std::size_t spare) {
    limit_descriptors(open_descriptors() + 64);
    std::vector<Descriptor> hoard;
    while (hoard.empty() || hoard.back()) hoard.emplace_back(dup(STDERR_FILENO));
    hoard.resize(hoard.size() - 1 - spare);
    return hoard;
}

LogCapture::LogCapture() : saved_(checked(dup(STDERR_FILENO), "dup")) {
    const int file = checked(memfd_create("log", 0), "memfd_create");
    dup2(file, STDERR_FILENO);
    close(file);
}

LogCapture::~LogCapture() {
    dup2(saved_, STDERR_FILENO);
    close(saved_);
}

std::size_t LogCapture::count(const std::string& part) const {
    std::size_t count = 0;
    std::ifstream file("/proc/self/fd/2");
    for (std::string line; std::getline(file, line);) count += line.find(part) != std::string::npos;
    return count;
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

void scribble(Bytes bytes, unsigned seed) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(rand_r(&seed) >> 8);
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
