#include "tests/sim/link.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/sim/process_state.hpp"

namespace braid::sim {
namespace {

using driver::Reliability;

constexpr std::size_t poll_batch = 32;

/// Moves the packet that holds the datagram to another list. False if it is not in the first.
bool move_packet(const driver::Incoming& datagram, std::vector<Packet>& from, std::vector<Packet>& to) {
    const auto found = std::ranges::find(from, datagram.bytes.data(),
                                         [](const Packet& packet) { return packet.bytes.data(); });
    if (found == from.end()) return false;
    to.push_back(std::move(*found));
    from.erase(found);
    return true;
}

}  // namespace

Link::Link(Fabric& fabric, AttachmentOwner& owner, Station station, std::uint32_t mtu)
    : Attachment(fabric, owner, station) {
    const FabricOptions& options = fabric.options();
    const bool is_lossy = options.kind == FabricKind::lossy;
    traits_ = {
        .device = "sim",
        .locator = fabric.locator({station, first_port}),
        .reliability = is_lossy ? Reliability::lossy : Reliability::reliable,
        .mtu = std::min(mtu, options.mtu),
        .paths = is_lossy ? options.paths : 1,
        .path_burst = options.path_burst,
        .has_gso = options.path_burst != 0,
        .lone_sends = options.lone_sends,
        .jitter = options.jitter,
        .max_window = options.max_window,
        .receive_depth = is_lossy ? 0 : static_cast<std::uint32_t>(options.receive_slots),
    };
}

// The lowest free port, so that a new endpoint gets the packets that were meant for a closed one.
driver::Locator Link::open_port(const std::optional<driver::Locator>& /*listen*/) {
    const OutsideProcess outside;
    if (!has_ports()) return traits_.locator;
    std::uint16_t port = first_port;
    while (!ports_.insert(port).second) ++port;
    return fabric_.locator({station(), port});
}

void Link::close_port(const driver::Locator& own) noexcept {
    const OutsideProcess outside;
    if (!has_ports()) return;
    const auto place = fabric_.place_of(own);
    check(place && ports_.erase(place->port) == 1, "station {} closed a port that is not open", station());
    std::erase_if(arrived_, [&](const Packet& packet) { return !ports_.contains(packet.port); });
}

int Link::affinity(const driver::Locator& remote) const noexcept {
    return fabric_.place_of(remote) ? 2 : 0;
}

Status Link::connect(const driver::Locator& remote, std::uint32_t owner, driver::Route& route) noexcept {
    const OutsideProcess outside;
    if (fabric_.world().random().chance(fabric_.faults.connect_refusal)) return Status::again;
    const auto place = fabric_.place_of(remote);
    if (!place) return Status::unreachable;

    // Numbers are reused at once, so that a stale one does visible harm.
    if (free_routes_.empty()) {
        free_routes_.push_back(routes_.size());
        routes_.emplace_back();
    }
    route = free_routes_.back();
    free_routes_.pop_back();
    routes_[route] = {.to = *place,
                      .serial = ++routes_made_,
                      .owner = owner,
                      .last_earlier_window = fabric_.transfers().last_key()};
    return Status::ok;
}

void Link::disconnect(driver::Route route) noexcept {
    const OutsideProcess outside;
    if (!destination(route)) return;
    rdma_.cut_short(route);
    routes_[route] = {};
    free_routes_.push_back(route);
    std::erase_if(reports_, [&](const Report& report) { return report.route == route; });
    std::erase_if(arrived_, [&](const Packet& packet) { return packet.immediate_on == route; });
}

std::optional<Station> Link::destination(driver::Route route) const {
    const bool is_open = route < routes_.size() && routes_[route].serial != 0;
    if (!check(is_open, "station {} used route {}, which is not open", station(), route)) return {};
    return routes_[route].to.station;
}

std::size_t Link::send(driver::Route route, std::span<const driver::Outgoing> batch) noexcept {
    const OutsideProcess outside;
    if (!destination(route) || !is_plugged()) return batch.size();
    std::size_t taken = 0;
    for (; taken < batch.size() && has_room(); ++taken) {
        if (fabric_.world().random().chance(fabric_.faults.send_refusal)) break;
        transmit(route, batch[taken]);
    }
    if (taken > 0) owner_.on_used();
    if (taken == batch.size()) return taken;

    if (has_room()) return taken;  // No signal will follow.
    if (!std::exchange(refused_, true)) {
        agenda_.at(busy_slots_.front(), [this] {
            refused_ = false;
            signal();
        });
    }
    return taken;
}

bool Link::has_room() {
    while (!busy_slots_.empty() && busy_slots_.front() <= fabric_.world().now()) busy_slots_.pop_front();
    return busy_slots_.size() < fabric_.options().send_slots;
}

void Link::transmit(driver::Route route, const driver::Outgoing& datagram) {
    const RouteState& state = routes_[route];
    Packet packet{.from = station(), .to = state.to.station, .port = state.to.port, .path = datagram.path};
    packet.bytes.reserve(datagram.head.size() + datagram.body.size());
    packet.bytes.insert(packet.bytes.end(), datagram.head.begin(), datagram.head.end());
    packet.bytes.insert(packet.bytes.end(), datagram.body.begin(), datagram.body.end());

    const Link* receiver = fabric_.link_at(packet.to);
    const std::uint32_t mtu = std::min(traits_.mtu, receiver ? receiver->traits_.mtu : traits_.mtu);
    check(packet.bytes.size() <= mtu, "a packet of {} bytes exceeds the MTU of {}", packet.bytes.size(), mtu);
    check(datagram.path < traits_.paths, "path {} does not exist", datagram.path);

    if (traits_.reliability == Reliability::reliable && datagram.cookie != 0) {
        packet.report = [self = std::weak_ptr(self_), route, serial = state.serial,
                         cookie = datagram.cookie](driver::SendResult result) {
            result.cookie = cookie;
            if (const auto link = self.lock()) (*link)->on_report(route, serial, result);
        };
    }
    const Time left = fabric_.send(std::move(packet));
    busy_slots_.push_back(left + fabric_.world().random().up_to(fabric_.faults.completion_delay));
}

void Link::on_report(driver::Route route, std::uint64_t serial, driver::SendResult result) {
    // A late report may come after the peer's answer to the very packet.
    const Duration delay = fabric_.world().random().up_to(fabric_.faults.completion_delay);
    agenda_.in(delay, [=, this] {
        if (!is_plugged() || routes_[route].serial != serial) return;
        reports_.push_back({route, result});
        signal();
    });
}

bool Link::accept_immediates(driver::Route /*route*/) {
    return fabric_.world().random().chance(0.8);
}

bool Link::on_immediate(driver::Route route, std::uint64_t window, std::uint32_t data, std::uint32_t length) {
    if (routes_[route].serial == 0 || window <= routes_[route].last_earlier_window) return true;
    const driver::Immediate immediate{routes_[route].owner, data, length};
    const ConstBytes bytes = std::as_bytes(std::span(&immediate, 1));
    return accept({.port = *ports_.begin(), .bytes = {bytes.begin(), bytes.end()}, .immediate_on = route});
}

bool Link::accept(Packet packet) {
    if (arrived_.size() + kept_.size() >= fabric_.options().receive_slots) return false;
    if (!ports_.contains(packet.port)) return true;
    arrived_.push_back(std::move(packet));
    signal();
    return true;
}

bool Link::has_events() const {
    return !arrived_.empty() || !reports_.empty() || !copies_ended_.empty();
}

driver::Events Link::poll() noexcept {
    const OutsideProcess outside;
    release_polled();
    while (!arrived_.empty() && polled_.size() < poll_batch) {
        const Packet& packet = polled_.emplace_back(std::move(arrived_.front()));
        arrived_.pop_front();
        received_.push_back({packet.bytes, packet.congested, has_ports() ? packet.port : std::uint16_t{0},
                             packet.immediate_on.has_value()});
    }
    sent_.clear();
    for (const Report& report : reports_) sent_.push_back(report.result);
    reports_.clear();
    copied_.clear();
    copied_.swap(copies_ended_);

    const driver::Events events{received_, sent_, copied_};
    if (!events.empty()) owner_.on_used();
    return events;
}

void Link::keep(const driver::Incoming& datagram) noexcept {
    const OutsideProcess outside;
    check(move_packet(datagram, polled_, kept_), "station {} kept a datagram too late", station());
}

void Link::release(const driver::Incoming& datagram) noexcept {
    const OutsideProcess outside;
    check(move_packet(datagram, kept_, polled_), "station {} released a datagram that is not kept",
          station());
}

void Link::release_polled() {
    for (Packet& packet : polled_) {
        if (!packet.bytes.empty()) std::memset(packet.bytes.data(), 0xdb, packet.bytes.size());
    }
    polled_.clear();
    received_.clear();
}

Duration Link::arm() noexcept {
    const OutsideProcess outside;
    release_polled();
    armed_ = true;
    return forever;
}

}  // namespace braid::sim
