#include "tools/stat/wording.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "tools/sizes.hpp"
#include "tools/text.hpp"

namespace braid::tools::stat {
namespace {

using std::to_string;
using Row = std::vector<std::string>;

constexpr std::size_t most_peers_listed = 16;
/// A longer cell overflows its column, so that one long device name does not widen every row.
constexpr std::size_t widest_column = 64;

struct Phrase {
    const char* name;
    const char* meaning;
};

Phrase phrase_of(Obstacle obstacle) {
    switch (obstacle) {
    case Obstacle::message: return {"message", "a message that matches"};
    case Obstacle::match: return {"match", "a receive of the peer to match and fetch it"};
    case Obstacle::session: return {"session", "the peer's first answer; try braid ping"};
    case Obstacle::credit: return {"credit", "credit: the peer holds too many unexpected messages"};
    case Obstacle::window: return {"window", "room in the window, or in the link"};
    case Obstacle::ack: return {"ack", "the peer to acknowledge its packets"};
    case Obstacle::answer: return {"answer", "the peer's word that it is done"};
    case Obstacle::data: return {"data", "its bytes, which are on their way"};
    }
    return {"unknown", "something unknown"};
}

/// The first `words` columns are set to the left, and the figures to the right.
std::string table(const std::vector<Row>& rows, std::size_t words) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const Row& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) {
            widths[i] = std::clamp(row[i].size(), widths[i], widest_column);
        }
    }
    std::string text;
    for (const Row& row : rows) {
        text += "  ";
        for (std::size_t i = 0; i < row.size(); ++i) {
            text += i < words ? fmt::format("  {:<{}}", row[i], widths[i])
                              : fmt::format("  {:>{}}", row[i], widths[i]);
        }
        text += "\n";
    }
    return text;
}

std::string count_rate(std::optional<double> per_second) {
    return per_second ? fmt::format("{:.0f}", *per_second) : "-";
}

std::string byte_rate(std::optional<double> per_second) {
    return per_second ? fmt::format("{:.2f}", *per_second / 1e6) : "-";
}

std::string name_of(PeerId peer) {
    return peer == any_peer ? "?" : to_string(static_cast<std::uint32_t>(peer));
}

std::string name_of(const Identity& process) {
    const std::string pid = fmt::format("pid {}", process.pid);
    return process.rank ? fmt::format("rank {}, {}", *process.rank, pid) : pid;
}

std::string locator_of(const Address& address) {
    const std::string text = address.to_string();
    return text.substr(0, text.find('/'));
}

std::string describe_tag(std::uint64_t tag, const Identity& owner) {
    std::string plain = fmt::format("tag {:#x}", tag);
    if (!owner.uses_mpi) return plain;
    if (mpi_tag_of(tag) < 0) return fmt::format("a tag of MPI's own, as in a collective ({:#x})", tag);
    return fmt::format("MPI tag {} ({:#x})", mpi_tag_of(tag), tag);
}

std::string describe_tag(const PendingOperation& operation, const Identity& owner) {
    if (owner.uses_mpi && is_mpi_any_tag(operation))
        return fmt::format("MPI_ANY_TAG ({:#x})", *operation.tag);
    std::string text = describe_tag(*operation.tag, owner);
    if (owner.uses_mpi || operation.ignore == 0) return text;
    return fmt::format("{} ignoring {:#x}", text, operation.ignore);
}

std::string describe_peer(const Wait& wait) {
    const PendingOperation& operation = wait.operation;
    if (operation.address == Address()) return "anyone";
    const std::string process = wait.peer_process ? name_of(*wait.peer_process) + ", " : "";
    return fmt::format("peer {} ({}{})", name_of(operation.peer), process, locator_of(operation.address));
}

std::string describe(const Wait& wait, const Identity& owner) {
    const PendingOperation& operation = wait.operation;
    const bool is_inward =
        operation.operation == Operation::receive || operation.operation == Operation::read;
    std::string text =
        fmt::format("{} of {} {} {}", stat::name_of(operation.operation), format_size(operation.length),
                    is_inward ? "from" : "to", describe_peer(wait));
    if (operation.tag) text += " with " + describe_tag(operation, owner);
    const std::string age =
        wait.seconds > 0 ? fmt::format("has waited {:.1f} s or more", wait.seconds) : "waits";
    return fmt::format("{}\n      {} for {}\n", text, age, phrase_of(operation.waits_for).meaning);
}

std::string links_table(const Endpoint& endpoint) {
    using Link = LinkStatistics;
    std::vector<Row> rows = {{"link", "packets/s out", "in", "MB/s out", "in", "RDMA read", "written",
                              "resent/s", "resent", "dropped"}};
    for (const Trend<Link>& link : endpoint.links) {
        rows.push_back(
            {printable(link.now.device), count_rate(link.per_second(&Link::packets_sent)),
             count_rate(link.per_second(&Link::packets_received)),
             byte_rate(link.per_second(&Link::bytes_sent)), byte_rate(link.per_second(&Link::bytes_received)),
             byte_rate(link.per_second(&Link::rdma_bytes_read)),
             byte_rate(link.per_second(&Link::rdma_bytes_written)),
             count_rate(link.per_second(&Link::packets_resent)), to_string(link.now.packets_resent),
             to_string(link.now.dropped_malformed + link.now.dropped_version + link.now.dropped_stray)});
    }
    return table(rows, 1);
}

Row rail_cells(const RailStatistics& rail) {
    const std::chrono::duration<double, std::micro> round_trip = rail.round_trip;
    return {printable(rail.device) + (rail.in_use ? "" : " (unused)"),
            round_trip.count() > 0 ? fmt::format("{:.1f}", round_trip.count()) : "-",
            rail.window_bytes > 0 ? to_string(rail.window_bytes) : "-", to_string(rail.bytes_in_flight)};
}

/// A row for the peer and its first rail, and one more for each further rail.
void add_rows(const Peer& peer, std::vector<Row>& rows) {
    const PeerStatistics& now = peer.counters.now;
    Row cells = {name_of(now.id),
                 peer.process ? name_of(*peer.process) : locator_of(now.address),
                 count_rate(peer.counters.per_second(&PeerStatistics::messages_sent)),
                 count_rate(peer.counters.per_second(&PeerStatistics::messages_received)),
                 to_string(now.packets_resent),
                 to_string(now.pending_operations),
                 fmt::format("{} ({} B)", now.unexpected_messages, now.unexpected_bytes)};
    if (now.rails.empty()) rows.push_back(cells);
    for (const RailStatistics& rail : now.rails) {
        Row& row = rows.emplace_back(std::exchange(cells, Row(cells.size())));
        std::ranges::move(rail_cells(rail), std::back_inserter(row));
    }
}

/// Peers that an operation waits for come first, and then the busiest.
std::vector<const Peer*> peers_to_list(const Endpoint& endpoint, bool all_peers) {
    std::vector<const Peer*> peers;
    peers.reserve(endpoint.peers.size());
    for (const Peer& peer : endpoint.peers) peers.push_back(&peer);
    if (all_peers || peers.size() <= most_peers_listed) return peers;

    std::ranges::stable_sort(peers, std::greater(), [](const Peer* peer) {
        const Trend<PeerStatistics>& counters = peer->counters;
        const double packets = counters.per_second(&PeerStatistics::packets_sent).value_or(0) +
                               counters.per_second(&PeerStatistics::packets_received).value_or(0);
        return std::tuple(counters.now.fate != Status::ok && peer->oldest,
                          peer->oldest && peer->oldest->seconds > 0, counters.now.unexpected_messages > 0,
                          packets);
    });
    peers.resize(most_peers_listed);
    return peers;
}

/// What does not fit in the table. A wait is worth a line only if it has lasted since the previous look.
std::string remarks_on(const Peer& peer, const Endpoint& endpoint, const Identity& owner) {
    const PeerStatistics& now = peer.counters.now;
    const std::string start = fmt::format("    peer {}: ", name_of(now.id));
    std::string text;
    if (now.fate != Status::ok) text += start + braid::describe(now.fate) + "\n";
    if (peer.oldest && peer.oldest->seconds > 0 &&
        peer.oldest->operation.serial != endpoint.oldest.value_or(Wait()).operation.serial) {
        text += start + describe(*peer.oldest, owner);
    }
    if (now.oldest_unexpected_tag) {
        text += fmt::format("{}its oldest unexpected message has {}\n", start,
                            describe_tag(*now.oldest_unexpected_tag, owner));
    }
    return text;
}

std::string peers_table(const Endpoint& endpoint, const Identity& owner, bool all_peers) {
    if (endpoint.peers.empty()) return "";
    std::vector<Row> rows = {{"peer", "is", "messages/s out", "in", "resent", "pending", "unexpected", "rail",
                              "round trip us", "window B", "in flight B"}};
    std::string remarks;
    const std::vector<const Peer*> listed = peers_to_list(endpoint, all_peers);
    for (const Peer* peer : listed) {
        add_rows(*peer, rows);
        remarks += remarks_on(*peer, endpoint, owner);
    }
    const std::size_t left_out = endpoint.peers.size() - listed.size();
    const std::string more = left_out > 0 ? fmt::format("    and {} more; see --all-peers\n", left_out) : "";
    return table(rows, 2) + more + remarks;
}

/// Empty for a process that no NIC has registered memory for.
std::string describe(const RegistrationStatistics& memory) {
    if (memory.hits + memory.misses + memory.registered_bytes == 0) return {};
    const std::string cache = fmt::format(
        "cache hits {}, misses {}, evicted {}, unmapped {}, holds {} ({} B)", memory.hits, memory.misses,
        memory.evictions, memory.invalidations, memory.cached_buffers, memory.cached_bytes);
    return fmt::format("  registered {} B; {}\n", memory.registered_bytes,
                       memory.caching ? cache : "the cache is off");
}

std::string describe(const Endpoint& endpoint, const Identity& owner, bool all_peers) {
    const Statistics& totals = endpoint.totals;
    const std::string title = fmt::format("  endpoint {}{}", endpoint.address.to_string(),
                                          endpoint.serves_groups ? " (for process groups)" : "");
    const auto has_heard = [](const LinkStatistics& link) {
        return link.packets_sent + link.packets_received > 0;
    };
    // MPI opens endpoints that it may never use, and posts untagged receives on them.
    const bool awaits_a_tag = endpoint.oldest && endpoint.oldest->operation.tag;
    if (owner.uses_mpi && totals.peers == 0 && !awaits_a_tag &&
        std::ranges::none_of(totals.links, has_heard)) {
        return title + ": unused\n";
    }
    std::string text =
        fmt::format("{}: peers {}, pending {}, unexpected {} ({} B)\n", title, totals.peers,
                    totals.pending_operations, totals.unexpected_messages, totals.unexpected_bytes);
    if (endpoint.oldest) text += "    oldest: " + describe(*endpoint.oldest, owner);
    if (totals.one_sided_operations != 0)
        text += fmt::format("    one-sided reads and writes: {}\n", totals.one_sided_operations);
    return text + links_table(endpoint) + peers_table(endpoint, owner, all_peers);
}

}  // namespace

const char* name_of(Operation operation) {
    switch (operation) {
    case Operation::send: return "send";
    case Operation::receive: return "receive";
    case Operation::write: return "write";
    case Operation::read: return "read";
    case Operation::atomic: return "atomic";
    case Operation::fetch_atomic: return "fetch_atomic";
    default: return "unknown";
    }
}

const char* name_of(Obstacle obstacle) {
    return phrase_of(obstacle).name;
}

std::string to_text(const Report& report, bool all_peers) {
    if (report.processes.empty()) return "No process has a Braid endpoint that this user can see.\n";
    std::string text;
    for (const auto& [identity, silence, endpoints] : report.processes) {
        const std::string user = identity.uid == geteuid() ? "" : ", user " + name_of_user(identity.uid);
        text += fmt::format("{}{} ({}){}\n", text.empty() ? "" : "\n", name_of(identity),
                            printable(identity.command), printable(user));
        if (!silence.empty()) text += fmt::format("  no answer: {}\n", silence);
        if (silence.empty() && endpoints.empty()) text += "  no endpoint is open\n";
        if (!endpoints.empty()) text += describe(endpoints.front().totals.registrations);
        for (const Endpoint& endpoint : endpoints) text += describe(endpoint, identity, all_peers);
    }
    return text;
}

}  // namespace braid::tools::stat
