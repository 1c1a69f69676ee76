#include "tools/roll_call.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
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

/// This host's IPv4 addresses on the interface, or on all but loopback if the name is empty.
std::vector<std::uint32_t> own_addresses(std::string_view interface) {
    ifaddrs* all = nullptr;
    if (getifaddrs(&all) != 0) return {};
    std::vector<std::uint32_t> found;
    for (const ifaddrs* entry = all; entry != nullptr && found.size() < max_addresses;
         entry = entry->ifa_next) {
        const bool leads_out = (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
        if (!leads_out || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
        if (!interface.empty() && interface != entry->ifa_name) continue;
        found.push_back(ntohl(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr.s_addr));
    }
    freeifaddrs(all);
    return found;
}

/// The address of the first udp interface in BRAID_DEVICES that this host has. Otherwise INADDR_ANY if the
/// job may use another network device, and else loopback.
std::uint32_t address_to_bind() {
    std::string_view rest = ofi::variable("BRAID_DEVICES");
    bool has_device = false;
    bool may_leave_host = false;
    for (auto device = ofi::take_item(rest); !device.empty(); device = ofi::take_item(rest)) {
        has_device = true;
        const std::string_view kind = ofi::take_item(device, ":+");
        const std::string_view name = device.starts_with(':') ? ofi::take_item(device, ":+") : "";
        if (ofi::same_name(kind, "udp") && !name.empty()) {
            if (const auto addresses = own_addresses(name); !addresses.empty()) return addresses.front();
        } else if (!ofi::same_name(kind, "shm")) {
            may_leave_host = true;
        }
    }
    return may_leave_host || !has_device ? INADDR_ANY : INADDR_LOOPBACK;
}

/// Binds the lowest free port of the job's range, or any if it has none. Returns the port, or zero.
std::uint16_t bind_port(int socket, std::uint32_t ip) {
    constexpr std::string_view option = "+ports=";
    const std::string_view devices = ofi::variable("BRAID_DEVICES");
    const std::size_t at = devices.find(option);
    std::string_view range =
        at != std::string_view::npos ? devices.substr(at + option.size()) : ofi::variable("BRAID_PORTS");
    const std::string_view first = ofi::take_item(range, "- \t");
    const std::uint64_t low = ofi::roll_call::number_in(first);
    const std::uint64_t high = std::max(low, ofi::roll_call::number_in(ofi::take_item(range, "- \t")));
    if ((low == 0 && !first.empty()) || high > UINT16_MAX) return 0;  // The provider says what is wrong.

    for (std::uint64_t port = low; port <= high; ++port) {
        sockaddr_in own = ofi::roll_call::socket_address(ip, port);
        socklen_t size = sizeof own;
        auto* address = reinterpret_cast<sockaddr*>(&own);
        if (bind(socket, address, size) == 0 && getsockname(socket, address, &size) == 0)
            return ntohs(own.sin_port);
    }
    return 0;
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

RollCall::RollCall(bool is_wanted) {
    if (!is_wanted || getrandom(&number_, sizeof number_, 0) < 0) return;
    socket_ = Descriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const std::uint32_t ip = address_to_bind();
    port_ = bind_port(socket_.get(), ip);
    if (port_ == 0) return;
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &receive_buffer_bytes, sizeof receive_buffer_bytes);

    // Any address of this host may be the one that a rank can reach.
    std::vector<std::uint32_t> addresses =
        ip == INADDR_ANY ? own_addresses("") : std::vector<std::uint32_t>();
    addresses.insert(addresses.begin(), ip == INADDR_ANY ? INADDR_LOOPBACK : ip);
    const std::string location =
        fmt::format("{},{},{},{}", number_, port_, ofi::roll_call::own_host(), fmt::join(addresses, ","));
    setenv(ofi::roll_call_variable, location.c_str(), 1);
}

void RollCall::start() {
    if (port_ == 0) return;
    // Signals are for the main thread to pass on.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
        listener_ = std::thread(&RollCall::listen, this);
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

        has_heard_of_use_ |= answer.has_opened != 0;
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

std::string RollCall::describe_missing() const {
    if (launches_.empty()) return "";
    const auto& [id, ranks, present] = launches_.back();
    if (present.size() == ranks) return "";
    const bool is_one = present.size() + 1 == ranks;
    return fmt::format(
        "{0} {1} of {2} never reported loading Braid. Either {3} ran without the preload (Braid needs the "
        "same path on every host, and LD_PRELOAD must be passed on), or {3} never started, or {3} could "
        "not reach UDP port {4} of this host over IPv4",
        is_one ? "rank" : "ranks", list_missing(present, ranks), ranks, is_one ? "it" : "they", port_);
}

}  // namespace braid::tools
