#include "driver/udp/port_set.hpp"

#include <fmt/core.h>
#include <linux/sock_diag.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <braid/status.hpp>

namespace braid::driver::udp {
namespace {

[[noreturn]] void throw_epoll_error(int error) {
    const char* remedy = error == ENOSPC ? "raise fs.epoll.max_user_watches" : "raise ulimit -n";
    throw Error(Status::device_error,
                fmt::format("cannot watch a UDP socket with epoll: {}; {}", strerror(error), remedy));
}

std::uint64_t drops_of(const Socket& socket) {
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t length = sizeof memory;
    getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &length);
    return memory[SK_MEMINFO_DROPS];
}

}  // namespace

PortSet::PortSet() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) throw_epoll_error(errno);
}

std::uint16_t PortSet::add(Socket socket) {
    if (!watch_all()) throw_epoll_error(errno);
    const std::uint16_t port = port_of(socket);
    Entry& entry = entries_.emplace(port, Entry{std::move(socket), port}).first->second;
    if (!watch(entry)) {
        const int error = errno;
        entries_.erase(port);
        throw_epoll_error(error);
    }
    update_only();
    return port;
}

void PortSet::remove(std::uint16_t port) noexcept {
    const auto found = entries_.find(port);
    // A forked child shares the epoll with its parent, and has closed the sockets already.
    if (found == entries_.end() || !birthplace_.is_here()) return;
    const Socket& socket = found->second.socket;
    closed_drops_ += drops_of(socket);
    // close() alone would leave it in the epoll while a vfork or posix_spawn child holds a copy.
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
    entries_.erase(found);
    update_only();
}

bool PortSet::watch(Entry& entry) noexcept {
    epoll_event readable{.events = EPOLLIN, .data = {.ptr = &entry}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, entry.socket.get(), &readable) == 0;
}

void PortSet::unwatch_only() noexcept {
    if (only_ == nullptr || !std::exchange(is_only_watched_, false)) return;
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, only_->socket.get(), nullptr);
}

bool PortSet::watch_all() noexcept {
    is_only_watched_ = is_only_watched_ || only_ == nullptr || watch(*only_);
    return is_only_watched_;
}

// The C library's wrapper is a cancellation point. arm64 has no plain epoll_wait.
std::span<const epoll_event> PortSet::find_readable(std::span<epoll_event> events) const noexcept {
    const long count = syscall(SYS_epoll_pwait, epoll_.get(), events.data(), events.size(), 0, nullptr, 0);
    return events.first(std::max(count, 0L));
}

std::uint64_t PortSet::drops() const {
    std::uint64_t total = closed_drops_;
    for (const auto& [port, entry] : entries_) total += drops_of(entry.socket);
    return total;
}

void PortSet::update_only() {
    only_ = entries_.size() == 1 ? &entries_.begin()->second : nullptr;
}

}  // namespace braid::driver::udp
