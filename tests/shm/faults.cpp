#include "tests/shm/faults.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <string>
#include <utility>

#include "tests/shm/costs.hpp"
#include "tests/shm/system_calls.hpp"

namespace {

std::atomic<int> attaches_to_go = 0;
std::function<void()> attach_action;

void count_attach() {
    if (attaches_to_go == 0) return;
    if (--attaches_to_go == 0) attach_action();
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

void scribble(Bytes bytes, unsigned seed) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(rand_r(&seed) >> 8);
}

}  // namespace braid::test
