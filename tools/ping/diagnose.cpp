#include "tools/ping/diagnose.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/ping/icmp_probe.hpp"

namespace braid::tools::ping {
namespace {

/// What every path must carry: a connection cuts its packets no smaller.
constexpr std::uint32_t least_mtu = 548;

constexpr const char* open_the_firewall =
    "Admit UDP between the two hosts in both directions. Answers go to a port from BRAID_PORTS, or else "
    "net.ipv4.ip_local_port_range, not to a packet's source, so neither connection tracking nor NAT will do.";
constexpr const char* fix_the_security_group =
    "Put both instances in one availability zone, and in a security group whose inbound and outbound rules "
    "allow all traffic from and to that group itself. A rule for 0.0.0.0/0 does not cover EFA.";
constexpr const char* check_the_dpdk_port =
    "Check the address, that the peer's process runs, and this device's +ip and +gateway in BRAID_DEVICES.";
constexpr const char* or_the_peers_interface =
    "If the hosts share another network, the peer may be on the wrong interface: see its `braid info`.";
constexpr const char* takes_no_packets = "The peer's endpoint exists, and does not take its packets.";
constexpr const char* see_whether_it_polls =
    "See whether its process is stopped, or is not polling under BRAID_PROGRESS=manual.";
constexpr const char* or_not_polling =
    "The peer would also be silent if it were stopped, or not polling under BRAID_PROGRESS=manual.";

/// The family of the peer's link, as an address spells it; "udp" for IP.
std::string kind_of(const Rail& rail) {
    for (const char* kind : {"shm", "verbs", "efa", "efa-ud"}) {
        if (rail.remote.starts_with(fmt::format("{}:", kind))) return kind;
    }
    return "udp";
}

bool is_ipv6(const Rail& rail) {
    return rail.remote.starts_with('[');
}

/// Whether the kernel sends and receives on that NIC too. Only then does an ICMP probe take the same path.
bool is_shared_with_kernel(const Rail& rail) {
    return !rail.device.starts_with("dpdk:") || rail.device.starts_with("dpdk:af_packet:");
}

std::uint64_t driver_counter(const Report& report, const Rail& rail, const std::string& name) {
    const auto link = std::ranges::find(report.links, rail.device, &LinkStatistics::device);
    return link != report.links.end() && link->driver.contains(name) ? link->driver.at(name) : 0;
}

Finding explain_refusal(const ProbeAnswer& answer, const Settings& settings) {
    switch (answer.status) {
    case Status::job_key_mismatch:
        return {"job_key",
                settings.job_key.empty() ? "The peer has a job key, and this side has none."
                                         : "The peer does not have this side's job key.",
                "Set the same BRAID_JOB_KEY at both ends. Under libfabric, an auth_key takes its place."};
    case Status::unsupported: {
        const std::string versions =
            answer.oldest_version == answer.newest_version
                ? fmt::format("version {}", answer.newest_version)
                : fmt::format("versions {} to {}", answer.oldest_version, answer.newest_version);
        return {"version",
                fmt::format("The peer speaks protocol {}, and this Braid {} speaks version {}.", versions,
                            version(), protocol_version()),
                "Install the same release of Braid at both ends."};
    }
    case Status::peer_restarted:
        return {
            "restarted",
            fmt::format("The peer was restarted. The endpoint there now is {}.", answer.address.to_string()),
            "Use the new address, or a bare IP:PORT, which follows restarts."};
    default:
        return {"closing", fmt::format("The peer takes no new connections: {}.", describe(answer.status)),
                "See why its program is ending."};
    }
}

Finding explain_missing_link(const Report& report, const Rail& rail) {
    std::vector<std::string> own;
    own.reserve(report.links.size());
    for (const LinkStatistics& link : report.links) own.push_back(link.device);
    const std::string kind = kind_of(rail);
    return {
        "no_common_link",
        fmt::format("The peer is reached by {}, and this side has only {}.", kind, fmt::join(own, ", ")),
        fmt::format("Compare `braid info` at both ends, and give them one kind of device in BRAID_DEVICES{}.",
                    kind.starts_with("efa") ? ", with the same +mode" : "")};
}

/// For a rail on which the link would not send.
Finding explain_status(const Rail& rail) {
    const std::string kind = kind_of(rail);
    if (rail.status == Status::peer_died) {
        return {"nobody_listening",
                kind == "shm" ? "No endpoint of this host and network namespace has that address."
                              : fmt::format("The peer's device has no queue pair at {}.", rail.remote),
                "Check that the peer's process runs. Once restarted, it has a new address."};
    }
    if (rail.status != Status::unreachable) {
        return {"device", fmt::format("{} cannot send to the peer: {}.", rail.device, describe(rail.status)),
                "Run again with BRAID_LOG=info, and see dmesg."};
    }
    if (kind == "verbs") {
        return {"gid", fmt::format("The GID of {} does not lead to the peer's.", rail.device),
                "Compare the addresses in `braid info`. With +gid=N, choose GIDs of one type (InfiniBand, "
                "RoCE v1, or RoCE v2 with one IP version) that have a route between them."};
    }
    if (kind.starts_with("efa"))
        return {"security_group", fmt::format("{} refuses the peer's address.", rail.device),
                fix_the_security_group};
    if (rail.device.starts_with("dpdk:")) {
        return {"no_route", fmt::format("{} cannot reach {}.", rail.device, rail.remote),
                check_the_dpdk_port};
    }
    return {"no_common_link", fmt::format("{} cannot reach {}.", rail.device, rail.remote),
            fmt::format("Name an interface that leads there in BRAID_DEVICES, with +ip={}.",
                        is_ipv6(rail) ? 6 : 4)};
}

Finding explain_missing_route(const Rail& rail) {
    return {"no_route", fmt::format("There is no route to {}.", rail.remote),
            "Check the address, and `ip route`."};
}

Finding explain_silent_port(const Rail& rail, Timeout timeout) {
    const std::string& port = rail.remote;
    switch (probe_icmp(Address::parse(port), timeout)) {
    case IcmpResult::port_closed:
        return {"nobody_listening", fmt::format("The host answers that the UDP port {} is closed.", port),
                "Check that the peer's process runs, and listens on that address or on 0.0.0.0. If it "
                "does, a firewall rejects the port."};
    case IcmpResult::prohibited:
        return {"firewall", fmt::format("A firewall rejects UDP to {}.", port), open_the_firewall};
    case IcmpResult::blocked_here:
        return {"firewall", fmt::format("This host's own firewall blocks UDP to {}.", port),
                open_the_firewall};
    case IcmpResult::no_route: return explain_missing_route(rail);
    case IcmpResult::no_host:
        return {"no_host", fmt::format("No host answers at {}.", port),
                "Check the address, that the host is up, and its cable and switch port."};
    case IcmpResult::silence: break;
    }
    return {"firewall",
            fmt::format("UDP to {}, or the answer to it, vanishes: likely a firewall blocks the port. {}",
                        port, or_not_polling),
            fmt::format("{} {}", open_the_firewall, or_the_peers_interface)};
}

Finding explain_silent_dpdk_port(const Report& report, const Rail& rail) {
    if (driver_counter(report, rail, "dropped_unresolved") > 0) {
        return {"no_host",
                fmt::format("Nobody answers ARP on {} for {}, or for its gateway.", rail.device, rail.remote),
                check_the_dpdk_port};
    }
    return {
        "firewall",
        fmt::format("Nothing comes back over {}: a firewall blocks UDP to {}, or nobody listens there. {}",
                    rail.device, rail.remote, or_not_polling),
        fmt::format("{} {}", check_the_dpdk_port, open_the_firewall)};
}

/// shm drops what another user sends. Behind a user namespace, that one may seem to have the same id.
Finding explain_silent_shm(const Report& report) {
    if (std::ranges::any_of(report.rails, &Rail::works)) {
        return {
            "shm_fallback",
            "The peer answers over the network and not over shm, so connections fall back to the network, "
            "which is slower. Likely it is another user's, behind a user namespace.",
            "Run both ends as one user, or leave shm out of BRAID_DEVICES."};
    }
    return {
        "not_polling", takes_no_packets,
        fmt::format("{} If it is another user's, give both ends a network device.", see_whether_it_polls)};
}

Finding explain_silence(const Report& report, const Rail& rail, Timeout timeout) {
    const std::string kind = kind_of(rail);
    if (!is_shared_with_kernel(rail)) return explain_silent_dpdk_port(report, rail);
    if (kind == "udp") return explain_silent_port(rail, timeout);
    if (kind == "verbs") {
        return {"gid",
                fmt::format("Nothing comes back over {}: likely the two GIDs are on different networks or "
                            "VLANs. Verbs gives no word if the peer's process has ended. {}",
                            rail.device, or_not_polling),
                "Compare the addresses in `braid info`, and choose with +gid=N. For RoCE v2, admit UDP port "
                "4791."};
    }
    if (kind == "shm") return explain_silent_shm(report);
    if (driver_counter(report, rail, "receiver_not_ready") > 0)
        return {"not_polling", takes_no_packets, see_whether_it_polls};
    if (driver_counter(report, rail, "unresponsive") > 0) {
        return {"unresponsive", "The peer's EFA has answered before, and has stopped (status 13).",
                "Check that its instance runs, and that its security group is unchanged."};
    }
    if (driver_counter(report, rail, "unreachable") > 0) {
        return {"security_group",
                "The peer's EFA has never answered (status 15): likely its security group blocks it, "
                "unless its instance is down.",
                fix_the_security_group};
    }
    return {"security_group",
            fmt::format("Nothing comes back over {}: likely a security group blocks it. {}", rail.device,
                        or_not_polling),
            fix_the_security_group};
}

std::string name_paths(const std::vector<std::size_t>& numbers, const Rail& rail) {
    if (numbers.size() == rail.measured.size()) return rail.device;
    return fmt::format("path{} {} of {}", numbers.size() == 1 ? "" : "s", fmt::join(numbers, ", "),
                       rail.device);
}

std::optional<Finding> explain_mtu(const Rail& rail) {
    std::vector<std::size_t> narrow;
    std::uint32_t working = rail.mtu;
    for (std::size_t number = 0; number < rail.measured.size(); ++number) {
        const std::uint32_t mtu = rail.measured[number].mtu.value_or(rail.mtu);
        if (mtu < rail.mtu) narrow.push_back(number);
        working = std::min(working, mtu);
    }
    if (narrow.empty()) return std::nullopt;

    Finding finding{
        "mtu",
        fmt::format("An MTU black hole: on {}, packets above {} B vanish, though both ends take {} B.",
                    name_paths(narrow, rail), working, rail.mtu),
        "Raise the MTU of the switches and tunnels on the way"};
    if (working < least_mtu) {
        finding.remedy += fmt::format(": Braid needs {} B.", least_mtu);
    } else if (kind_of(rail) == "udp") {
        const std::uint32_t ip_and_udp_headers = is_ipv6(rail) ? 48 : 28;
        finding.remedy +=
            fmt::format(", or use {}+mtu={} in BRAID_DEVICES.", rail.device, working + ip_and_udp_headers);
    } else {
        finding.remedy += ", or lower that of the two ports.";
    }
    return finding;
}

/// Paths that lose most of their probes stand out, unless the rest fare little better.
std::vector<Finding> explain_loss(const Rail& rail) {
    std::vector<std::size_t> bad;
    struct {
        std::uint32_t sent = 0;
        std::uint32_t lost = 0;
    } on_bad, on_rest;
    for (std::size_t number = 0; number < rail.measured.size(); ++number) {
        const Path& path = rail.measured[number];
        const bool is_bad = path.lost() > path.answered();
        if (is_bad) bad.push_back(number);
        (is_bad ? on_bad : on_rest).sent += path.sent;
        (is_bad ? on_bad : on_rest).lost += path.lost();
    }

    std::vector<Finding> findings;
    if (!bad.empty() && on_rest.lost * 5 < on_rest.sent) {
        findings.push_back({"bad_path",
                            fmt::format("{} of {} probes were lost on {}, though other paths work.",
                                        on_bad.lost, on_bad.sent, name_paths(bad, rail)),
                            "Look for a faulty member of an ECMP group or a bond, or a rule on source ports. "
                            "Braid avoids such paths, after some losses."});
    } else {
        on_rest = {on_rest.sent + on_bad.sent, on_rest.lost + on_bad.lost};
    }
    if (on_rest.lost > 0) {
        findings.push_back(
            {"loss", fmt::format("{} of {} probes were lost on {}.", on_rest.lost, on_rest.sent, rail.device),
             "Look at the drop and error counters of the NICs and switches. Braid resends, at a "
             "cost in speed."});
    }
    return findings;
}

std::optional<Finding> explain_silent_paths(const Rail& rail) {
    std::vector<std::size_t> silent;
    for (std::size_t number = 0; number < rail.measured.size(); ++number) {
        if (rail.measured[number].fell_silent) silent.push_back(number);
    }
    if (silent.empty()) return std::nullopt;
    return Finding{"bad_path",
                   fmt::format("Answers stopped on {} during the search for the MTU, which is unknown.",
                               name_paths(silent, rail)),
                   "Run again. If it recurs, look for a link that flaps, or a peer that stalls."};
}

/// For the rail to the address that was given, if that is an IP address, and the rail does not work.
std::optional<Finding> explain_interface(const Report& report, const Rail& rail) {
    const bool can_send = rail.status == Status::ok;
    if (!report.routed_device.empty()) {
        const std::string fault = rail.device.empty() ? "BRAID_DEVICES names no device that leads to"
                                  : can_send          ? rail.device + " gets no answer from"
                                                      : rail.device + " cannot reach";
        const std::string device = report.routed_device + (is_ipv6(rail) ? "+ip=6" : "");
        return Finding{
            can_send ? "interface" : "no_common_link",
            fmt::format("{} {}. The route there takes {}, and that gets answers.", fault, rail.remote,
                        device),
            fmt::format("In BRAID_DEVICES, name {}, or udp alone, which follows the routes.", device)};
    }
    const auto is_fallback = [&](const Rail& other) { return other.remote == rail.remote && other.works(); };
    const auto fallback = std::ranges::find_if(report.rails, is_fallback);
    if (fallback != report.rails.end()) {
        return Finding{
            "interface",
            fmt::format("{} gets no answer from {}, so each connection falls back to {}, after a delay.",
                        rail.device, rail.remote, fallback->device),
            fmt::format("Give the peer a route to the address of {}, and admit UDP to it; or name {} in "
                        "BRAID_DEVICES.",
                        rail.device, fallback->device)};
    }
    if (!can_send && !has_route(Address::parse(rail.remote))) return explain_missing_route(rail);
    return std::nullopt;
}

std::vector<Finding> explain_rail(const Report& report, const Rail& rail, Timeout timeout) {
    const bool is_first = &rail == report.rails.data();
    const bool is_needed = !rail.device.empty() || !report.is_reachable();
    if (is_first && is_needed && !rail.works() && kind_of(rail) == "udp" && is_shared_with_kernel(rail)) {
        if (const std::optional<Finding> finding = explain_interface(report, rail)) return {*finding};
    }
    if (rail.device.empty()) {
        if (report.is_reachable()) return {};
        return {explain_missing_link(report, rail)};
    }
    if (rail.status != Status::ok) return {explain_status(rail)};
    if (!rail.works()) return {explain_silence(report, rail, timeout)};
    std::vector<Finding> findings = explain_loss(rail);
    // A silent path is reported only if no loss explains it.
    if (const auto silence = explain_silent_paths(rail); silence && findings.empty())
        findings.push_back(*silence);
    if (const auto hole = explain_mtu(rail)) findings.push_back(*hole);
    return findings;
}

}  // namespace

std::vector<Finding> diagnose(const Report& report, const Settings& settings, Timeout timeout) {
    if (report.answer && !report.is_reachable()) return {explain_refusal(*report.answer, settings)};
    std::vector<Finding> findings;
    // If the peer never answered, the status of shm is the most reliable evidence.
    const auto local = std::ranges::find(report.rails, "shm", &Rail::device);
    const std::size_t first = report.answer || local == report.rails.end() ? 0 : local - report.rails.begin();
    for (std::size_t rail = first; rail < report.rails.size(); ++rail) {
        for (Finding& finding : explain_rail(report, report.rails[rail], timeout)) {
            finding.rail = rail;
            findings.push_back(std::move(finding));
        }
        if (!report.answer) break;
    }
    return findings;
}

}  // namespace braid::tools::ping
