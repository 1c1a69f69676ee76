#include <linux/futex.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

#include "tests/support/hosts.hpp"
#include "tests/support/stage.hpp"

namespace braid::test {
namespace {

bool readable(int socket, int milliseconds) {
    pollfd entry{.fd = socket, .events = POLLIN, .revents = 0};
    return ::poll(&entry, 1, milliseconds) > 0;
}

/// Whether a thread of the stopped process holds a robust mutex, as the EFA model's locks are.
bool holds_robust_mutex(pid_t pid) {
    std::error_code ended;
    for (const auto& task :
         std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/task", ended)) {
        robust_list_head* address = nullptr;
        std::size_t size = 0;
        if (::syscall(SYS_get_robust_list, std::stoi(task.path().filename()), &address, &size) != 0) continue;
        robust_list_head head{};
        const iovec local{&head, sizeof head};
        const iovec remote{address, sizeof head};
        if (::process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0) continue;
        if (static_cast<void*>(head.list.next) != address || head.list_op_pending != nullptr) return true;
    }
    return false;
}

// Errors are ignored, because the receiving host may have ended.
void write_all(int socket, const void* from, std::size_t size) {
    const char* next = static_cast<const char*>(from);
    while (size > 0) {
        const ssize_t written = ::send(socket, next, size, MSG_NOSIGNAL);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return;
        next += written;
        size -= written;
    }
}

}  // namespace

Mesh::Mesh(int hosts) : writers(hosts), readers(hosts) {
    for (int from = 0; from < hosts; ++from) {
        for (int to = 0; to < hosts; ++to) {
            std::array<int, 2> ends{};
            if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
                throw std::system_error(errno, std::generic_category(), "connecting the hosts");
            }
            writers[from].emplace_back(ends[0]);
            readers[to].emplace_back(ends[1]);
        }
    }
}

void Mesh::keep_only(int host) {
    for (int other = 0; other < std::ssize(writers); ++other) {
        if (other == host) continue;
        writers[other].clear();
        readers[other].clear();
    }
}

int Host::count() const {
    return static_cast<int>(stage_.hosts.size());
}

pid_t Host::pid(int host) const {
    while (stage_.hosts[host].pid == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return stage_.hosts[host].pid;
}

void Host::mark(Where where) {
    stage_.hosts[index_].file.store(where.file_name(), std::memory_order_relaxed);
    stage_.hosts[index_].line.store(where.line(), std::memory_order_relaxed);
}

void Host::barrier(Where where) {
    mark(where);
    char token = 0;
    for (const Descriptor& socket : stage_.barriers.writers[index_]) write_all(socket.get(), &token, 1);
    for (const Descriptor& socket : stage_.barriers.readers[index_]) read_exactly(socket.get(), &token, 1);
}

bool Host::has_news(int from) const {
    return readable(stage_.records.readers[index_].at(from).get(), 0);
}

void Host::kill(int host, Where where) {
    stage_.hosts[host].expects_kill = true;
    signal(host, SIGKILL);
    await_exit(host, where);
}

void Host::stop(int host, Where where) {
    mark(where);
    for (;;) {
        signal(host, SIGSTOP);
        if (host == index_) return;
        while (!stage_.hosts[host].stopped && !stage_.hosts[host].ended) rest();
        // A process that stopped in a delivery or a command of the EFA model would block a device.
        if (!holds_robust_mutex(stage_.hosts[host].pid)) return;
        resume(host);
        rest();
    }
}

void Host::resume(int host) {
    stage_.hosts[host].stopped = false;
    signal(host, SIGCONT);
}

void Host::await_exit(int host, Where where) {
    mark(where);
    while (!stage_.hosts[host].ended) rest();
}

void Host::exit() {
    std::fflush(nullptr);
    ::_exit(0);
}

void Host::write_record(int to, const std::string& record) {
    const std::size_t size = record.size();
    const int socket = stage_.records.writers[index_].at(to).get();
    write_all(socket, &size, sizeof size);
    write_all(socket, record.data(), size);
}

std::string Host::read_record(int from) {
    const int socket = stage_.records.readers[index_].at(from).get();
    std::size_t size = 0;
    if (read_exactly(socket, &size, sizeof size)) {
        std::string record(size, '\0');
        if (read_exactly(socket, record.data(), size)) return record;
    }
    throw std::runtime_error("host " + std::to_string(from) + " ended while this one waited to hear from it");
}

void Host::read_value(int from, void* value, std::size_t size) {
    const std::string record = read_record(from);
    if (record.size() != size) {
        throw std::runtime_error("host " + std::to_string(from) + " told a value of another type");
    }
    std::memcpy(value, record.data(), size);
}

bool Host::read_exactly(int socket, void* into, std::size_t size) {
    char* next = static_cast<char*>(into);
    while (size > 0) {
        while (work_ && !readable(socket, 1)) work_();
        const ssize_t got = ::recv(socket, next, size, 0);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        next += got;
        size -= got;
    }
    return true;
}

void Host::signal(int host, int number) {
    if (!stage_.hosts[host].ended) ::kill(pid(host), number);
}

void Host::rest() {
    if (work_) work_();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace braid::test
