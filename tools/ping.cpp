#include "tools/ping.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>

#include <braid/braid.hpp>

#include "tools/json.hpp"
#include "tools/ping/diagnose.hpp"
#include "tools/ping/measure.hpp"

namespace braid::tools {
namespace {

/// How long the answering side polls before it sleeps again.
constexpr std::chrono::microseconds poll_time{200};

[[noreturn]] void answer_probes(const Settings& settings, const std::string& listen) {
    EndpointOptions options;
    if (!listen.empty()) options.listen = Address::parse(listen);
    Domain domain(settings);
    AddressTable peers(domain);
    CompletionQueue queue(domain);
    const Endpoint endpoint(peers, queue, options);
    fmt::print("Waiting for: braid ping {}\n", endpoint.address().to_string());
    std::fflush(stdout);
    // A blocking wait looks at links without connections only before it sleeps, which would add to each
    // round trip. A wait of no time looks at all of them.
    pollfd watched{.fd = queue.descriptor(), .events = POLLIN};
    for (;;) {
        const auto end = std::chrono::steady_clock::now() + poll_time;
        while (std::chrono::steady_clock::now() < end) queue.next(Timeout::zero());
        if (queue.prepare_wait() == Status::ok) poll(&watched, 1, -1);
    }
}

/// Such as the 0.0.0.0 that the peer was told to listen on.
bool names_no_one_endpoint(const Address& peer) {
    sockaddr_storage socket{};
    if (peer.to_socket(socket) == 0) return false;
    if (socket.ss_family == AF_INET6) {
        const auto& ip = reinterpret_cast<const sockaddr_in6&>(socket);
        return ip.sin6_port == 0 || IN6_IS_ADDR_UNSPECIFIED(&ip.sin6_addr) ||
               IN6_IS_ADDR_MULTICAST(&ip.sin6_addr);
    }
    const auto& ip = reinterpret_cast<const sockaddr_in&>(socket);
    return ip.sin_port == 0 || ip.sin_addr.s_addr == INADDR_ANY || IN_MULTICAST(ntohl(ip.sin_addr.s_addr));
}

void print_path(std::size_t number, const ping::Path& path) {
    const double loss = path.sent == 0 ? 0 : 100.0 * path.lost() / path.sent;
    fmt::print("  {:>4} {:>6} {:>6} {:>6.1f}%", number, path.sent, path.lost(), loss);
    if (path.answered() == 0) return fmt::print("\n");
    fmt::print(" {:>10.1f} {:>10.1f} {:>10.1f} {:>12}\n", path.round_trips_us.front(), path.median_us(),
               path.round_trips_us.back(), path.mtu ? fmt::format("{} B", *path.mtu) : "unknown");
}

void print_rail(const ping::Rail& rail) {
    if (rail.device.empty()) return fmt::print("\n{}: this side has no link for it\n", rail.remote);
    fmt::print("\n{} to {}", rail.device, rail.remote);
    if (rail.measured.empty()) return fmt::print(": no answer\n");
    fmt::print(", packets up to {} B\n", rail.mtu);
    fmt::print("  path   sent   lost    loss     min us  median us     max us  working MTU\n");
    for (std::size_t number = 0; number < rail.measured.size(); ++number)
        print_path(number, rail.measured[number]);
}

void print_text(const ping::Report& report) {
    if (report.is_reachable()) {
        fmt::print("{} is reachable.\n", report.answer->address.to_string());
        for (const ping::Rail& rail : report.rails) print_rail(rail);
    } else {
        fmt::print("{} {}.\n", report.peer.to_string(),
                   report.answer ? "answers, and refuses" : "does not answer");
    }
    if (report.findings.empty()) fmt::print("\nNothing is wrong.\n");
    for (const ping::Finding& finding : report.findings)
        fmt::print("\n{}: {}\n  {}\n", finding.cause, finding.what, finding.remedy);
}

}  // namespace

bool ping_peer(const PingOptions& options) {
    Settings settings = Settings::from_environment();
    if (!options.devices.empty()) settings.devices = options.devices;
    if (options.peer.empty()) answer_probes(settings, options.listen);

    const Address peer = Address::parse(options.peer);
    if (names_no_one_endpoint(peer))
        throw std::runtime_error(fmt::format(
            "'{}' is no endpoint's address; give the peer's own IP address and port", options.peer));
    const auto timeout = std::chrono::round<Timeout>(std::chrono::duration<double>(options.timeout_seconds));
    ping::Report report = ping::measure(peer, settings, options.count, timeout);
    report.routed_device = ping::find_routed_device(report, settings, timeout);
    report.findings = ping::diagnose(report, settings, timeout);
    if (options.json) {
        fmt::print("{}", to_json(report));
    } else {
        print_text(report);
    }
    return report.findings.empty();
}

}  // namespace braid::tools
