#include "driver/dpdk/frames.hpp"

#include <netinet/ip.h>

#include <algorithm>
#include <cstring>

#include "driver/copy.hpp"

namespace braid::driver::dpdk {
namespace {

/// A 16-bit field in network order.
class Big16 {
public:
    Big16() = default;
    Big16(std::size_t value) : raw_(htons(value)) {}
    operator std::uint16_t() const { return ntohs(raw_); }

private:
    std::uint16_t raw_ = 0;
};

constexpr std::uint16_t type_ipv4 = 0x0800;
constexpr std::uint16_t type_arp = 0x0806;
constexpr std::uint16_t arp_request = 1;
constexpr std::uint16_t arp_reply = 2;

struct EthernetHeader {
    Mac destination{};
    Mac source{};
    Big16 type{};
};

struct ArpPacket {
    Big16 hardware = 1;  // Ethernet
    Big16 protocol = type_ipv4;
    std::uint8_t hardware_size = sizeof(Mac);
    std::uint8_t protocol_size = sizeof(Ipv4);
    Big16 operation{};
    Station sender{};
    Station target{};
};

// Checksum fields stay in the machine's order: RFC 1071's sum does not care.
struct IpHeader {
    std::uint8_t version_and_words = 0x45;
    std::uint8_t service = IPTOS_ECN_ECT0;
    Big16 length{};
    Big16 identification{};  // Unused where nothing is fragmented (RFC 6864).
    Big16 fragment = IP_DF;
    std::uint8_t time_to_live = 64;
    std::uint8_t protocol = IPPROTO_UDP;
    std::uint16_t checksum = 0;
    Ipv4 source{};
    Ipv4 destination{};
};

struct UdpHeader {
    Big16 source_port{};
    Big16 destination_port{};
    Big16 length{};
    std::uint16_t checksum = 0;
};

static_assert(sizeof(EthernetHeader) == ethernet_header_size && sizeof(ArpPacket) == 28);
static_assert(sizeof(EthernetHeader) + sizeof(IpHeader) + sizeof(UdpHeader) == payload_offset);

template <class Value>
Value load(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class Value>
std::byte* store(std::byte* to, const Value& value) {
    std::memcpy(to, &value, sizeof value);
    return to + sizeof value;
}

/// The ones' complement sum, before its carries are folded in.
std::uint64_t add_up(ConstBytes bytes) {
    std::uint64_t sum = 0;
    std::uint64_t carries = 0;
    std::size_t at = 0;
    for (; at + sizeof sum <= bytes.size(); at += sizeof sum) {
        carries += __builtin_add_overflow(sum, load<std::uint64_t>(&bytes[at]), &sum);
    }
    if (at < bytes.size()) {
        std::uint64_t tail = 0;
        std::memcpy(&tail, &bytes[at], bytes.size() - at);
        carries += __builtin_add_overflow(sum, tail, &sum);
    }
    return (sum >> 32) + (sum & UINT32_MAX) + carries;
}

std::uint16_t fold(std::uint64_t sum) {
    while (sum > UINT16_MAX) sum = (sum >> 16) + (sum & UINT16_MAX);
    return sum;
}

constexpr std::uint16_t sum_when_intact = 0xffff;

std::uint64_t pseudo_header_sum(const IpHeader& ip, std::uint16_t udp_length) {
    return std::uint64_t{load<std::uint32_t>(&ip.source)} + load<std::uint32_t>(&ip.destination) +
           htons(IPPROTO_UDP) + htons(udp_length);
}

Parsed parse_arp(ConstBytes bytes) {
    if (bytes.size() < sizeof(ArpPacket)) return Rejection::malformed;
    const auto arp = load<ArpPacket>(bytes.data());
    const ArpPacket usual;
    if (arp.hardware != usual.hardware || arp.protocol != usual.protocol) return Rejection::foreign;
    const bool sizes_fit =
        arp.hardware_size == usual.hardware_size && arp.protocol_size == usual.protocol_size;
    const bool from_a_group = (arp.sender.mac[0] & 1) != 0;
    if (!sizes_fit || from_a_group) return Rejection::malformed;
    if (arp.operation != arp_request && arp.operation != arp_reply) return Rejection::foreign;
    return Arp{.is_request = arp.operation == arp_request, .sender = arp.sender, .target = arp.target};
}

Parsed parse_udp(ConstBytes bytes, const IpHeader& ip, bool verified) {
    const auto udp = load<UdpHeader>(bytes.data());
    if (udp.length < sizeof udp || udp.length > bytes.size()) return Rejection::malformed;
    bytes = bytes.first(udp.length);
    if (!verified && udp.checksum != 0) {
        const std::uint64_t pseudo = pseudo_header_sum(ip, udp.length);
        if (fold(pseudo + add_up(bytes)) != sum_when_intact) {
            return udp.checksum == fold(pseudo) ? Rejection::unfinished_checksum : Rejection::bad_checksum;
        }
    }
    return Datagram{.payload = bytes.subspan(sizeof udp),
                    .port = udp.destination_port,
                    .congested = IPTOS_ECN(ip.service) == IPTOS_ECN_CE};
}

Parsed parse_ip(ConstBytes bytes, const Ipv4& own, bool verified) {
    if (bytes.size() < sizeof(IpHeader)) return Rejection::malformed;
    const auto ip = load<IpHeader>(bytes.data());
    if (ip.destination != own || ip.protocol != IPPROTO_UDP) return Rejection::foreign;
    if ((ip.fragment & (IP_MF | IP_OFFMASK)) != 0) return Rejection::foreign;  // Braid never fragments.

    const std::size_t header_size = (ip.version_and_words & 0xf) * std::size_t{4};
    if (ip.version_and_words >> 4 != 4 || header_size < sizeof ip) return Rejection::malformed;
    if (ip.length < header_size + sizeof(UdpHeader) || ip.length > bytes.size()) return Rejection::malformed;
    if (fold(add_up(bytes.first(header_size))) != sum_when_intact) return Rejection::bad_checksum;
    return parse_udp(bytes.first(ip.length).subspan(header_size), ip, verified);
}

std::size_t pad(std::byte* frame, std::byte* end) {
    const std::size_t size = end - frame;
    if (size < min_frame_size) std::memset(end, 0, min_frame_size - size);
    return std::max(size, min_frame_size);
}

}  // namespace

Parsed parse_frame(ConstBytes frame, const Ipv4& own, bool verified) {
    if (frame.size() < sizeof(EthernetHeader)) return Rejection::malformed;
    const std::uint16_t type = load<EthernetHeader>(frame.data()).type;
    const ConstBytes packet = frame.subspan(sizeof(EthernetHeader));
    if (type == type_ipv4) return parse_ip(packet, own, verified);
    if (type == type_arp) return parse_arp(packet);
    return Rejection::foreign;
}

std::size_t write_datagram(std::byte* frame, const Envelope& envelope, ConstBytes head, ConstBytes body) {
    const std::size_t udp_length = sizeof(UdpHeader) + head.size() + body.size();
    IpHeader ip{.length = sizeof(IpHeader) + udp_length,
                .source = envelope.source.ip,
                .destination = envelope.destination.ip};
    ip.checksum = ~fold(add_up(std::as_bytes(std::span(&ip, 1))));
    const EthernetHeader ethernet{envelope.destination.mac, envelope.source.mac, type_ipv4};
    std::byte* const udp_at = store(store(frame, ethernet), ip);

    UdpHeader udp{envelope.source_port, envelope.destination_port, udp_length};
    std::byte* const end = copy_bytes(store(udp_at, udp), head, body);
    if (envelope.checksum != Checksum::none) {
        udp.checksum = fold(pseudo_header_sum(ip, udp_length));
        if (envelope.checksum == Checksum::software) {
            udp.checksum = ~fold(udp.checksum + add_up({udp_at, end}));
            if (udp.checksum == 0) udp.checksum = 0xffff;  // Zero would mean that there is none.
        }
        store(udp_at, udp);
    }
    return pad(frame, end);
}

std::size_t write_arp(std::byte* frame, const Arp& arp) {
    const EthernetHeader ethernet{arp.is_request ? everyone : arp.target.mac, arp.sender.mac, type_arp};
    const ArpPacket packet{
        .operation = arp.is_request ? arp_request : arp_reply, .sender = arp.sender, .target = arp.target};
    return pad(frame, store(store(frame, ethernet), packet));
}

void set_destination(std::byte* frame, const Mac& mac) {
    store(frame, mac);
}

}  // namespace braid::driver::dpdk
