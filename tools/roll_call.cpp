#include "tools/roll_call.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/random.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "ofi-shim/roll_call.hpp"

namespace braid::tools {
namespace {

constexpr std::size_t max_addresses = 8;
constexpr std::size_t max_ranges_listed = 8;
/// The ranks of a large job all answer at once.
constexpr int receive_buffer_bytes = 8 << 20;

/// This host's IPv4 addresses as numbers, each after a comma. Any may be the one that a rank can reach.
std::string own_addresses() {
    ifaddrs* all = nullptr;
    if (getifaddrs(&all) != 0) return "";
    std::string text;
    std::size_t count = 0;
    for (const ifaddrs* entry = all; entry != nullptr && count < max_addresses; entry = entry->ifa_next) {
        const bool leads_out = (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
        if (!leads_out || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
        text += fmt::format(",{}", ntohl(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr));
        ++count;
    }
    freeifaddrs(all);
    return text;
}

/// Returns the port, or zero.
std::uint16_t bind_any_port(int socket) {
    sockaddr_in own = ofi::roll_call::socket_address(INADDR_ANY, 0);
    socklen_t size = sizeof own;
    auto* address = reinterpret_cast<sockaddr*>(&own);
    return bind(socket, address, size) == 0 && getsockname(socket, address, &size) == 0 ? ntohs(own.sin_port)
                                                                                        : 0;
}

/// Such as "1, 4-7".
std::string list_missing(const std::set<std::uint32_t>& present, std::uint32_t ranks) {
    std::vector<std::string> ranges;
    std::uint32_t first = 0;
    const auto add_until = [&](std::uint32_t end) {
        if (end == first + 1) ranges.push_back(fmt::format("{}", first));
        if (end > first + 1) ranges.push_back(fmt::format("{}-{}", first, end - 1));
        first = end + 1;
    };
    std::ranges::for_each(present, add_until);
    add_until(ranks);
    if (ranges.size() > max_ranges_listed) {
        ranges.resize(max_ranges_listed);
        ranges.emplace_back("...");
    }
    return fmt::format("{}", fmt::join(ranges, ", "));
}

}  // namespace

RollCall::RollCall() : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const std::uint16_t port = bind_any_port(socket_.get());
    if (port == 0 || getrandom(&number_, sizeof number_, 0) < 0) return;
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &receive_buffer_bytes, sizeof receive_buffer_bytes);

    // Signals are for the main thread to pass on.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
        listener_ = std::thread(&RollCall::listen, this);
        setenv(ofi::roll_call_variable, fmt::format("{},{}{}", number_, port, own_addresses()).c_str(), 1);
    } catch (const std::system_error&) {
        socket_ = Descriptor();
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void RollCall::listen() {
    for (;;) {
        ofi::RollCallAnswer answer;
        sockaddr_in from{};
        socklen_t from_size = sizeof from;
        const ssize_t size = recvfrom(socket_.get(), &answer, sizeof answer, MSG_TRUNC,
                                      reinterpret_cast<sockaddr*>(&from), &from_size);
        // After stop(), once the queue is empty. An empty datagram has a sender.
        if (size < 0 ? errno != EINTR : from.sin_family != AF_INET) return;
        if (size != sizeof answer || answer.number != number_ || answer.rank >= answer.ranks) continue;

        auto launch = std::ranges::find_if(
            launches_, [&](const Launch& it) { return it.id == answer.launch && it.ranks == answer.ranks; });
        if (launch == launches_.end()) launch = launches_.insert(launch, {answer.launch, answer.ranks});
        launch->present.insert(answer.rank);
    }
}

void RollCall::stop() {
    if (!listener_.joinable()) return;
    shutdown(socket_.get(), SHUT_RD);  // It fails for lack of a peer, but takes effect.
    listener_.join();
}

std::string RollCall::finish() {
    stop();
    if (launches_.empty()) return "";
    const auto& [id, ranks, present] = launches_.back();
    if (present.size() == ranks) return "";
    const bool is_one = present.size() + 1 == ranks;
    return fmt::format(
        "{} {} of {} never reported loading Braid: {} probably ran without the preload, so check that Braid "
        "has "
        "the same path on every host and that nothing clears LD_PRELOAD; or else {} never started, or could "
        "not "
        "send UDP to this host",
        is_one ? "rank" : "ranks", list_missing(present, ranks), ranks, is_one ? "it" : "they",
        is_one ? "it" : "they");
}

}  // namespace braid::tools
