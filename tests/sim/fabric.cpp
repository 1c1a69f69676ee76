#include "tests/sim/fabric.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "datapath/wire/packet.hpp"
#include "tests/sim/link.hpp"
#include "tests/sim/local_transport.hpp"
#include "tests/sim/rdma.hpp"

namespace braid::sim {
namespace {

using driver::Family;

Duration wire_time(std::size_t bytes, double gbps) {
    return Duration(std::llround(static_cast<double>(bytes) * 8 / gbps));
}

std::string summarize(ConstBytes bytes) {
    if (bytes.size() >= sizeof(wire::ShortHeader) && wire::ShortHeader::starts(bytes[0])) {
        const auto header = wire::Reader(bytes).get<wire::ShortHeader>();
        return fmt::format("{} bytes, packet {}", bytes.size(), header.sequence - wire::first_serial);
    }
    wire::Packet packet;
    if (wire::parse_packet(bytes, packet) != wire::Parsed::ok) return "malformed";
    std::string text = fmt::format("{} bytes, path {}", bytes.size(), packet.header.path);
    if (packet.has(wire::packet_flag::numbered)) {
        text += fmt::format(", packet {} try {}", packet.header.sequence - wire::first_serial,
                            packet.header.attempt);
    }
    if (packet.has(wire::packet_flag::fragment))
        text += fmt::format(", from byte {}", packet.fragment.offset);
    if (packet.has(wire::packet_flag::ack)) {
        text +=
            fmt::format(", ack {} flags {:#x}", packet.ack.cumulative - wire::first_serial, packet.ack.flags);
    }
    if (wire::Hello hello; wire::parse_hello(packet.hello, hello))
        text += fmt::format(", hello: signal {}, flags {}", static_cast<int>(hello.signal), hello.flags);
    return text;
}

}  // namespace

Fabric::Fabric(World& world, std::uint8_t rail, const FabricOptions& options)
    : world_(world), rail_(rail), options_(options), transfers_(std::make_unique<Transfers>()) {}

Fabric::~Fabric() = default;

/// 10.rail.station:port
driver::Locator Fabric::locator(Place place) const {
    const auto high = [](unsigned value) { return static_cast<std::uint8_t>(value >> 8); };
    const auto low = [](unsigned value) { return static_cast<std::uint8_t>(value); };
    return {is_lossy() ? Family::ip : Family::efa,
            {4, 0, high(place.port), low(place.port), 10, rail_, high(place.station), low(place.station)}};
}

std::optional<Place> Fabric::place_of(const driver::Locator& wanted) const {
    const auto word = [&](std::size_t at) {
        return static_cast<std::uint16_t>(wanted.bytes[at] << 8 | wanted.bytes[at + 1]);
    };
    const Place place{.station = word(6), .port = word(2)};
    if (locator(place) != wanted) return std::nullopt;
    return place;
}

Fabric::SwitchPort& Fabric::port_of(Station station) {
    if (station >= ports_.size()) ports_.resize(station + 1);
    return ports_[station];
}

void Fabric::plug(Station station, Attachment& attachment) {
    check(port_of(station).attachment == nullptr, "station {} is taken", station);
    ports_[station].attachment = &attachment;
}

Link* Fabric::link_at(Station station) const {
    return station < ports_.size() ? static_cast<Link*>(ports_[station].attachment) : nullptr;
}

LocalTransport* Fabric::local_transport(std::uint64_t id) const {
    for (const SwitchPort& port : ports_) {
        auto* transport = static_cast<LocalTransport*>(port.attachment);
        if (transport != nullptr && transport->id() == id) return transport;
    }
    return nullptr;
}

void Fabric::stall(Station from, Station to, Duration duration) {
    stalled_until_[{from, to}] = world_.now() + duration;
}

void Fabric::drop_next_packet() {
    faults.drop = [first = true](const Packet&) mutable { return std::exchange(first, false); };
}

std::uint32_t Fabric::path_taken(Station from, Station to, std::uint32_t path) const {
    // As with a switch's hash, two senders' path 0 need not be the same way through the network.
    return (path + 3 * from + 5 * to) % options_.paths;
}

bool Fabric::connects(Station from, Station to) const {
    return !faults.cut && !faults.partitions.contains({from, to});
}

Duration Fabric::time_to_send(std::size_t bytes) const {
    return wire_time(bytes, options_.gbps);
}

Time Fabric::send(Packet packet) {
    ++counts.packets;
    counts.largest_packet = std::max(counts.largest_packet, packet.bytes.size());
    if (tap) tap(packet);
    if (tracing())
        world_.trace("  rail {}: {} > {}, {}", rail_, packet.from, packet.to, summarize(packet.bytes));

    Queue& out = ports_[packet.from].out;
    out.empty_at = std::max(out.empty_at, world_.now()) + time_to_send(packet.bytes.size() + framing);
    packet.path = path_taken(packet.from, packet.to, packet.path);

    if (loses(packet)) {
        world_.trace("  lost: {} > {}, {} bytes", packet.from, packet.to, packet.bytes.size());
        if (packet.report)
            world_.in(options_.unanswered_after, [report = packet.report] { report({.unanswered = true}); });
        return out.empty_at;
    }
    if (is_lossy() && world_.random().chance(faults.damage)) damage(packet);
    if (is_lossy() && world_.random().chance(faults.duplication)) {
        const Duration lag = world_.random().up_to(3 * options_.round_trip);
        world_.at(out.empty_at + lag, [this, copy = std::make_shared<Packet>(packet)] { enter_path(copy); });
    }
    world_.at(out.empty_at,
              [this, flight = std::make_shared<Packet>(std::move(packet))] { enter_path(flight); });
    return out.empty_at;
}

void Fabric::send_foreign(Station from, Station to, std::function<void()> on_arrival) {
    ++counts.packets;
    enter_path(std::make_shared<Packet>(Packet{.from = from,
                                               .to = to,
                                               .bytes = std::vector<std::byte>(options_.mtu),
                                               .on_arrival = std::move(on_arrival)}));
}

/// Payloads are left to the link's own checksum, so only bytes that Braid's covers are changed.
void Fabric::damage(Packet& packet) {
    wire::Packet parsed;
    if (wire::parse_packet(packet.bytes, parsed) != wire::Parsed::ok) return;
    const std::size_t at = world_.random().below(parsed.header.checked_size);
    packet.bytes[at] ^= static_cast<std::byte>(world_.random().between(1, 255));
    world_.trace("  damaged: {} > {}, byte {}", packet.from, packet.to, at);
}

bool Fabric::loses(const Packet& packet) {
    if (!connects(packet.from, packet.to)) return true;
    if (!is_lossy()) return false;
    if (faults.drop && faults.drop(packet)) return true;
    if ((faults.dead_paths >> packet.path & 1) != 0 || packet.bytes.size() > faults.black_hole) return true;
    if (world_.random().chance(faults.burst)) burst_left_ = faults.burst_length;
    if (burst_left_ == 0) return world_.random().chance(faults.loss);
    --burst_left_;
    return true;
}

std::optional<Time> Fabric::pass_through(Queue& queue, double gbps, Packet& packet) {
    const Time start = std::max(queue.empty_at, world_.now());
    const auto queued =
        static_cast<std::size_t>(static_cast<double>((start - world_.now()).count()) * gbps / 8);
    // A reliable link's hardware deals with congestion unseen.
    if (is_lossy() && queued + packet.bytes.size() > options_.queue_bytes) {
        ++counts.overflowed;
        world_.trace("  overflow: {} > {}, {} bytes", packet.from, packet.to, packet.bytes.size());
        return std::nullopt;
    }
    if (is_lossy() && queued > options_.ecn_bytes) packet.congested = true;
    counts.deepest_queue = std::max(counts.deepest_queue, queued);
    queue.empty_at = start + wire_time(packet.bytes.size() + framing, gbps);
    return queue.empty_at;
}

void Fabric::enter_path(const Flight& packet) {
    Queue& queue = paths_[packet->path][packet->from < packet->to ? 0 : 1];
    const auto through = pass_through(queue, options_.path_gbps, *packet);
    if (!through) return;
    Duration delay = options_.round_trip / 2 + faults.detour + packet->path * options_.path_skew;
    if (world_.random().chance(faults.reordering)) delay += world_.random().up_to(faults.reorder_delay);
    world_.at(*through + delay, [this, packet] { enter_port(packet); });
}

void Fabric::enter_port(const Flight& packet) {
    const auto stall = stalled_until_.find({packet->from, packet->to});
    if (stall != stalled_until_.end() && world_.now() < stall->second) {
        const Time release = stall->second + world_.random().up_to(faults.reorder_delay);
        return world_.at(release, [this, packet] { enter_port(packet); });
    }
    const auto through = pass_through(port_of(packet->to).in, options_.gbps, *packet);
    if (through) world_.at(*through, [this, packet] { deliver(std::move(*packet)); });
}

void Fabric::deliver(Packet packet) {
    if (packet.on_arrival) return packet.on_arrival();
    Link* receiver = link_at(packet.to);
    if (is_lossy()) {
        if (receiver != nullptr && !receiver->accept(std::move(packet))) ++counts.overflowed;
        return;
    }

    // When the way back is cut, the packet arrives and the sender is told that it did not.
    const bool answers = receiver != nullptr && connects(packet.to, packet.from);
    const auto report = std::exchange(packet.report, nullptr);
    const bool taken = receiver != nullptr && !world_.random().chance(faults.not_ready) &&
                       receiver->accept(std::move(packet));
    if (!taken) ++counts.overflowed;
    if (!report) return;
    world_.in(answers ? options_.round_trip / 2 : options_.unanswered_after,
              [=] { report({.delivered = taken && answers, .unanswered = !answers}); });
}

}  // namespace braid::sim
