#include "datapath/wire/packet.hpp"

#include <isa-l/crc.h>

#include <cstddef>

namespace braid::wire {
namespace {

constexpr std::size_t first_checked = offsetof(Header, flags);

std::uint32_t crc32c(ConstBytes bytes, std::uint32_t previous = 0) {
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~previous);
}

}  // namespace

void seal(Bytes head, ConstBytes checked_body) {
    const auto checked_size = static_cast<std::uint16_t>(head.size() + checked_body.size());
    std::memcpy(&head[offsetof(Header, checked_size)], &checked_size, sizeof checked_size);
    std::uint32_t checksum = crc32c(head.subspan(first_checked));
    if (!checked_body.empty()) checksum = crc32c(checked_body, checksum);
    std::memcpy(&head[offsetof(Header, checksum)], &checksum, sizeof checksum);
}

Parsed parse_packet(ConstBytes bytes, Packet& packet) {
    Reader reader(bytes);
    packet.header = reader.get<Header>();
    if (!reader.ok() || bytes.size() > driver::max_mtu) return Parsed::malformed;
    if (packet.header.signature != signature) [[unlikely]]
        return packet.header.signature >> 4 == signature >> 4 ? Parsed::foreign_version : Parsed::malformed;

    if (packet.has(packet_flag::fragment)) packet.fragment = reader.get<Fragment>();
    if (packet.has(packet_flag::hello)) packet.hello = reader.take(sizeof(Hello));
    if (packet.has(packet_flag::ack)) {
        packet.ack = reader.get<Ack>();
        packet.ack_bitmap = reader.take(packet.ack.words * sizeof(std::uint64_t));
    }
    packet.payload = reader.rest();

    const std::size_t checked_size = packet.header.checked_size;
    const bool covers_sections = checked_size >= bytes.size() - packet.payload.size();
    if (!reader.ok() || !covers_sections || checked_size > bytes.size()) return Parsed::malformed;
    const bool is_intact = crc32c(bytes.first(checked_size).subspan(first_checked)) == packet.header.checksum;
    return is_intact ? Parsed::ok : Parsed::malformed;
}

bool parse_hello(ConstBytes bytes, Hello& hello) {
    hello = Reader(bytes).get<Hello>();
    if (hello.link_count > hello.links.size() || hello.reply_link >= hello.link_count) return false;
    for (const LinkEntry& link : hello.listed_links()) {
        if (link.mtu < driver::min_mtu) return false;
    }
    return hello.signal <= Signal::redirect && hello.sender != 0 && hello.address.is_valid() &&
           !hello.address.is_bare();
}

}  // namespace braid::wire
