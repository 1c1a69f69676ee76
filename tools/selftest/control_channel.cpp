#include "tools/selftest/control_channel.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <vector>

#include "tools/text.hpp"

namespace braid::tools::selftest {
namespace {

constexpr std::size_t longest_record = 4096;
constexpr std::chrono::seconds send_limit{30};

[[noreturn]] void throw_errno(const std::string& action) {
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

void turn_on(const Descriptor& socket, int level, int option) {
    const int on = 1;
    setsockopt(socket.get(), level, option, &on, sizeof on);
}

/// It bounds connect() too.
void limit_sends(const Descriptor& socket, std::chrono::seconds limit) {
    const timeval time{.tv_sec = limit.count()};
    setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time);
}

struct TcpAddress {
    explicit TcpAddress(const Address& address) : length(address.to_socket(storage)) {
        if (length == 0) throw std::runtime_error("'" + address.to_string() + "' is not an IP:PORT");
    }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
    Descriptor make_socket() const {
        Descriptor made(socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
        if (made.get() < 0) throw_errno("make a TCP socket");
        return made;
    }

    sockaddr_storage storage{};
    socklen_t length;
};

}  // namespace

ControlChannel::ControlChannel(Descriptor socket) : socket_(std::move(socket)) {
    turn_on(socket_, IPPROTO_TCP, TCP_NODELAY);
    limit_sends(socket_, send_limit);
}

std::pair<ControlChannel, ControlChannel> ControlChannel::make_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        throw_errno("make a socket pair");
    return {ControlChannel(Descriptor(ends[0])), ControlChannel(Descriptor(ends[1]))};
}

ControlChannel ControlChannel::connect(const Address& listener, std::chrono::seconds limit) {
    const TcpAddress target(listener);
    Descriptor socket = target.make_socket();
    limit_sends(socket, limit);
    if (::connect(socket.get(), target.get(), target.length) != 0) {
        if (errno == EINPROGRESS) errno = ETIMEDOUT;
        throw_errno("reach a `braid selftest --listen` over TCP at " + listener.to_string());
    }
    return ControlChannel(std::move(socket));
}

void ControlChannel::send(const Record& record) {
    const std::string text = printable(record.text).substr(0, longest_record - 2);
    const std::string line = static_cast<char>(record.kind) + text + '\n';
    const ssize_t sent = ::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL);
    if (sent != std::ssize(line)) shutdown(socket_.get(), SHUT_RDWR);
}

std::optional<Record> ControlChannel::take() {
    while (unread_.find('\n') == std::string::npos) {
        std::array<char, longest_record> bytes{};
        const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN) return std::nullopt;
        if (count <= 0 || unread_.size() >= longest_record) return Record{Record::Kind::closed};
        unread_.append(bytes.data(), count);
    }
    const std::size_t length = unread_.find('\n');
    if (length == 0) return Record{Record::Kind::closed};
    Record record{static_cast<Record::Kind>(unread_[0]), printable(unread_.substr(1, length - 1))};
    unread_.erase(0, length + 1);
    return record;
}

Record ControlChannel::receive(Clock::time_point deadline) {
    for (; Clock::now() < deadline; await({this}, deadline)) {
        if (std::optional<Record> record = take()) return *record;
    }
    return {Record::Kind::closed};
}

void ControlChannel::await(std::initializer_list<const ControlChannel*> channels,
                           Clock::time_point deadline) {
    std::vector<pollfd> watched;
    for (const ControlChannel* channel : channels) {
        if (channel != nullptr) watched.push_back({channel->socket_.get(), POLLIN, 0});
    }
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    poll(watched.data(), watched.size(), std::max<int>(left.count(), 0));
}

Listener::Listener(const Address& address) {
    const TcpAddress own(address);
    socket_ = own.make_socket();
    turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
    if (bind(socket_.get(), own.get(), own.length) != 0 || listen(socket_.get(), 1) != 0)
        throw_errno("listen on " + address.to_string());
}

Address Listener::address() const {
    sockaddr_storage own{};
    socklen_t length = sizeof own;
    getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&own), &length);
    return Address::from_socket(reinterpret_cast<const sockaddr&>(own));
}

ControlChannel Listener::accept() {
    Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.get() < 0) throw_errno("accept a connection");
    return ControlChannel(std::move(socket));
}

}  // namespace braid::tools::selftest
