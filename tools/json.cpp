#include "tools/json.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <braid/endpoint.hpp>

#include "tools/stat/wording.hpp"

namespace braid::tools {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

template <class T>
Json or_null(const T& value, const T& unknown) {
    return value == unknown ? Json() : Json(value);
}

std::string document(const char* command, const Json& fields) {
    Json whole = {
        {"format_version", json_format_version}, {"command", command}, {"braid_version", version()}};
    whole.update(fields);
    // Interface names and settings can hold any bytes. In ASCII, none of them is a terminal's control code.
    return whole.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json describe(const Device& device) {
    return {{"name", device.name},
            {"chosen", device.chosen},
            {"usable", device.usable},
            {"reason", or_null(device.reason, {})},
            {"address", or_null(device.address, {})},
            {"pci_address", or_null(device.pci_address, {})},
            {"numa_node", or_null(device.numa_node, -1)},
            {"bits_per_second", or_null(device.bits_per_second, {})},
            {"mtu", or_null(device.mtu, {})},
            {"detail", or_null(device.detail, {})},
            {"why_chosen", or_null(device.why_chosen, {})},
            {"pci_bridges", device.pci_bridges},
            {"reaches_gpus", device.reaches_gpus}};
}

Json describe(const Gpu& gpu) {
    return {{"pci_address", gpu.pci_address},
            {"numa_node", or_null(gpu.numa_node, -1)},
            {"nearest_nics", gpu.nearest_nics}};
}

Json describe(const NicGroup& group) {
    Json names = Json::array();
    for (const Device& nic : group.nics) names.push_back(nic.name);
    return {{"numa_node", or_null(group.numa_node, -1)},
            {"cpus", or_null(group.cpus, {})},
            {"pcie_switch", or_null(group.pcie_switch, {})},
            {"devices", names}};
}

Json describe(const AbsentKind& absent) {
    return {{"kind", absent.kind}, {"reason", absent.reason}};
}

Json describe(const std::vector<Fact>& facts) {
    Json values;
    for (const Fact& fact : facts) values[fact.label] = fact.value;
    return values;
}

Json describe(const ping::Path& path) {
    Json round_trip;
    if (path.answered() > 0) {
        round_trip = {{"min", path.round_trips_us.front()},
                      {"median", path.median_us()},
                      {"max", path.round_trips_us.back()}};
    }
    return {{"sent", path.sent},
            {"lost", path.lost()},
            {"round_trip_us", round_trip},
            {"working_mtu", or_null(path.mtu)}};
}

Json describe(const ping::Rail& rail) {
    Json paths = Json::array();
    for (const ping::Path& path : rail.measured) paths.push_back(describe(path));
    return {{"device", or_null(rail.device, {})},
            {"remote", rail.remote},
            {"works", rail.works()},
            {"mtu", or_null(rail.mtu, {})},
            {"paths", paths}};
}

Json describe(const ping::Finding& finding) {
    return {{"cause", finding.cause},
            {"rail", or_null(finding.rail)},
            {"what", finding.what},
            {"remedy", finding.remedy}};
}

Json describe(const selftest::Outcome& outcome) {
    return {{"failure", or_null(outcome.failure, {})}, {"log", outcome.log}};
}

Json describe(const std::optional<selftest::GpuBytes>& bytes) {
    if (!bytes) return {};
    return {{"by_nic", bytes->by_nic}, {"by_ipc", bytes->by_ipc}, {"staged", bytes->staged}};
}

Json describe(const selftest::Round& round) {
    Json checks = Json::array();
    for (const selftest::Result& result : round.results) {
        checks.push_back({{"name", result.check.name},
                          {"verdict", result.verdict()},
                          {"skipped_because", or_null(result.skipped_because, {})},
                          {"seconds", result.seconds},
                          {"gpu_bytes", describe(result.gpu_bytes())},
                          {"local", describe(result.local)},
                          {"peer", describe(result.peer)}});
    }
    const Json counters = {{"local", round.total(&selftest::Result::local)},
                           {"peer", round.total(&selftest::Result::peer)}};
    return {{"devices", round.devices}, {"checks", checks}, {"counters", counters}};
}

Json describe_shares(const perf::Result& result) {
    Json ranks = Json::array();
    for (const perf::Share& share : result.ranks) {
        ranks.push_back({{"sent", share.sent},
                         {"received", share.received},
                         {"seconds", share.seconds},
                         {"packets_resent", share.packets_resent}});
    }
    return ranks;
}

Json describe(const perf::Result& result) {
    Json row = {{"test", result.test->name},
                {"size", result.size},
                {"iterations", result.iterations},
                {"seconds", result.seconds}};
    if (const auto& latency = result.latency) {
        row["latency_us"] = {{"min", latency->least},
                             {"median", latency->median},
                             {"p99", or_null(latency->p99)},
                             {"p99.9", or_null(latency->p999)},
                             {"max", latency->most}};
        for (const auto& [from, to, count] : latency->histogram)
            row["histogram_us"].push_back({from, to, count});
    } else {
        row["window"] = result.window;
        row["per_second"] = result.per_second();
        row["bytes_per_second"] = result.bytes_per_second();
    }
    if (result.test->needs_launcher()) {
        row["fairness"] = result.fairness();
        row["ranks"] = describe_shares(result);
    }
    return row;
}

Json describe(const LinkStatistics& link) {
    return {{"device", link.device},
            {"packets_sent", link.packets_sent},
            {"bytes_sent", link.bytes_sent},
            {"packets_received", link.packets_received},
            {"bytes_received", link.bytes_received},
            {"packets_resent", link.packets_resent},
            {"rdma_bytes", link.rdma_bytes_read + link.rdma_bytes_written}};
}

Json describe(const perf::Side& side) {
    return {{"role", side.role},
            {"host", side.host},
            {"system", side.system},
            {"processor", or_null(side.processor, {})},
            {"cpus", or_null(side.cpus, {})},
            {"sleeps", side.sleeps},
            {"memory", side.memory},
            {"staged_bytes", side.staged_bytes}};
}

template <class T>
Json describe_each(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(describe(item));
    return list;
}

// braid stat. A tag is text, since many readers of JSON would round 64 bits.

Json hex(std::optional<std::uint64_t> tag) {
    return tag ? Json(fmt::format("{:#x}", *tag)) : Json();
}

Json mpi_tag(std::optional<std::uint64_t> tag, const stat::Identity& owner) {
    return tag && owner.uses_mpi ? Json(stat::mpi_tag_of(*tag)) : Json();
}

Json index_of(PeerId peer) {
    return or_null(static_cast<std::uint32_t>(peer), static_cast<std::uint32_t>(any_peer));
}

Json describe(const std::optional<stat::Wait>& wait, const stat::Identity& owner) {
    if (!wait) return {};
    const PendingOperation& operation = wait->operation;
    return {{"operation", stat::name_of(operation.operation)},
            {"waits_for", stat::name_of(operation.waits_for)},
            {"seconds_at_least", wait->seconds},
            {"serial", operation.serial},
            {"length", operation.length},
            {"peer", index_of(operation.peer)},
            {"peer_address", operation.address == Address() ? Json() : Json(operation.address.to_string())},
            {"peer_rank", wait->peer_process ? or_null(wait->peer_process->rank) : Json()},
            {"tag", hex(operation.tag)},
            {"ignore", hex(operation.ignore)},
            {"mpi_tag", stat::is_mpi_any_tag(operation) ? Json() : mpi_tag(operation.tag, owner)}};
}

/// Gives each of these counters under its name, and its rate under the same name in "per_second".
template <class Counters, class Count>
void add_rates(Json& object, const stat::Trend<Counters>& trend,
               std::initializer_list<std::pair<const char*, Count Counters::*>> fields) {
    for (const auto& [name, field] : fields) object[name] = trend.now.*field;
    for (const auto& [name, field] : fields) object["per_second"][name] = or_null(trend.per_second(field));
}

Json describe(const stat::Trend<LinkStatistics>& trend) {
    using Link = LinkStatistics;
    Json link = {{"device", trend.now.device}};
    add_rates<Link, std::uint64_t>(link, trend,
                                   {{"packets_sent", &Link::packets_sent},
                                    {"bytes_sent", &Link::bytes_sent},
                                    {"packets_received", &Link::packets_received},
                                    {"bytes_received", &Link::bytes_received},
                                    {"packets_resent", &Link::packets_resent},
                                    {"duplicates", &Link::duplicates},
                                    {"dropped_malformed", &Link::dropped_malformed},
                                    {"dropped_version", &Link::dropped_version},
                                    {"dropped_stray", &Link::dropped_stray},
                                    {"rdma_bytes_read", &Link::rdma_bytes_read},
                                    {"rdma_bytes_written", &Link::rdma_bytes_written}});
    link["driver"] = trend.now.driver;
    return link;
}

Json describe(const RailStatistics& rail) {
    const std::chrono::duration<double, std::micro> round_trip = rail.round_trip;
    return {{"device", rail.device},
            {"in_use", rail.in_use},
            {"mtu", rail.mtu},
            {"round_trip_us", or_null(round_trip.count(), {})},
            {"window_bytes", or_null(rail.window_bytes, {})},
            {"bytes_in_flight", rail.bytes_in_flight},
            {"paths", rail.paths},
            {"shunned_paths", rail.shunned_paths}};
}

Json describe(const stat::Peer& peer, const stat::Identity& owner) {
    const PeerStatistics& now = peer.counters.now;
    Json object = {{"id", index_of(now.id)},
                   {"address", now.address.to_string()},
                   {"pid", peer.process ? Json(peer.process->pid) : Json()},
                   {"rank", peer.process ? or_null(peer.process->rank) : Json()},
                   {"connected", now.connected},
                   {"fate", now.fate == Status::ok ? Json() : Json(braid::describe(now.fate))},
                   {"pending_operations", now.pending_operations},
                   {"oldest_pending", describe(peer.oldest, owner)},
                   {"unexpected_messages", now.unexpected_messages},
                   {"unexpected_bytes", now.unexpected_bytes},
                   {"oldest_unexpected_tag", hex(now.oldest_unexpected_tag)},
                   {"oldest_unexpected_mpi_tag", mpi_tag(now.oldest_unexpected_tag, owner)}};
    add_rates<PeerStatistics, std::uint32_t>(object, peer.counters,
                                             {{"messages_sent", &PeerStatistics::messages_sent},
                                              {"messages_received", &PeerStatistics::messages_received},
                                              {"packets_sent", &PeerStatistics::packets_sent},
                                              {"packets_received", &PeerStatistics::packets_received},
                                              {"packets_resent", &PeerStatistics::packets_resent}});
    object["rails"] = Json::array();
    for (const RailStatistics& rail : now.rails) object["rails"].push_back(describe(rail));
    return object;
}

Json describe(const RegistrationStatistics& memory) {
    return {{"caching", memory.caching},
            {"hits", memory.hits},
            {"misses", memory.misses},
            {"evictions", memory.evictions},
            {"invalidations", memory.invalidations},
            {"cached_buffers", memory.cached_buffers},
            {"cached_bytes", memory.cached_bytes},
            {"registered_bytes", memory.registered_bytes}};
}

Json describe(const stat::Endpoint& endpoint, const stat::Identity& owner) {
    Json links = Json::array();
    for (const auto& link : endpoint.links) links.push_back(describe(link));
    Json peers = Json::array();
    for (const stat::Peer& peer : endpoint.peers) peers.push_back(describe(peer, owner));
    return {{"address", endpoint.address.to_string()},
            {"serves_groups", endpoint.serves_groups},
            {"pending_operations", endpoint.totals.pending_operations},
            {"oldest_pending", describe(endpoint.oldest, owner)},
            {"packets_in_flight", endpoint.totals.packets_in_flight},
            {"unexpected_messages", endpoint.totals.unexpected_messages},
            {"unexpected_bytes", endpoint.totals.unexpected_bytes},
            {"buffer_bytes", endpoint.totals.buffer_bytes},
            {"one_sided_operations", endpoint.totals.one_sided_operations},
            {"registrations", describe(endpoint.totals.registrations)},
            {"links", links},
            {"peers", peers}};
}

}  // namespace

std::string to_json(const HostInfo& host) {
    const Json settings = {{"devices", or_null(host.settings.devices, {})},
                           {"peer_timeout_ms", host.settings.peer_timeout.count()},
                           {"progress", host.settings.progress == Progress::manual ? "manual" : "auto"},
                           {"has_job_key", !host.settings.job_key.empty()},
                           {"capture", or_null(host.settings.capture, {})},
                           {"registration_cache_bytes", host.settings.registration_cache},
                           {"gpu", or_null(host.settings.gpu, {})},
                           {"gpu_path", name_of(host.settings.gpu_path)}};
    const EndpointOptions defaults;
    const Json limits = {{"transfer_bytes", max_transfer_size},
                         {"inject_bytes", max_inject_size},
                         {"atomic_bytes", max_atomic_size},
                         {"parts", max_parts},
                         {"transmit_depth", defaults.transmit_depth},
                         {"max_transmit_depth", max_transmit_depth},
                         {"unexpected_bytes", defaults.unexpected_bytes},
                         {"unexpected_messages", defaults.unexpected_messages},
                         {"locked_memory_bytes", or_null(host.locked_memory)}};
    return document("info", {{"devices", describe_each(host.devices)},
                             {"absent", describe_each(host.absent)},
                             {"topology", describe_each(host.topology)},
                             {"gpus", describe_each(host.gpus)},
                             {"host", describe(host.facts)},
                             {"settings", settings},
                             {"limits", limits}});
}

std::string to_json(const ping::Report& report) {
    const Json address = report.is_reachable() ? Json(report.answer->address.to_string()) : Json();
    return document("ping", {{"peer", report.peer.to_string()},
                             {"reachable", report.is_reachable()},
                             {"address", address},
                             {"rails", describe_each(report.rails)},
                             {"findings", describe_each(report.findings)}});
}

std::string to_json(const selftest::Report& report) {
    return document("selftest", {{"passed", report.passed()},
                                 {"host", describe(report.host)},
                                 {"peer", describe(report.peer)},
                                 {"rounds", describe_each(report.rounds)}});
}

std::string to_json(const perf::Report& report) {
    Json links;
    for (const perf::Side& side : report.sides) links[side.role] = describe_each(side.links);
    return document("perf", {{"transport", report.transport},
                             {"started", report.started},
                             {"results", describe_each(report.results)},
                             {"links", links},
                             {"sides", describe_each(report.sides)},
                             {"skipped_tests", report.skipped_tests}});
}

std::string to_json(const stat::Report& report) {
    Json processes = Json::array();
    for (const auto& [identity, silence, endpoints] : report.processes) {
        Json described = Json::array();
        for (const stat::Endpoint& endpoint : endpoints) described.push_back(describe(endpoint, identity));
        processes.push_back({{"pid", identity.pid},
                             {"uid", identity.uid},
                             {"command", identity.command},
                             {"rank", or_null(identity.rank)},
                             {"silence", or_null(silence, {})},
                             {"endpoints", described}});
    }
    return document("stat", {{"processes", processes}});
}

std::string to_json(const std::vector<ModelCounter>& counters) {
    Json values;
    for (const auto& [name, value] : counters) values[name] = value;
    return document("efa-model", {{"counters", values}});
}

}  // namespace braid::tools
