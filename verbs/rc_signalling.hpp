// What both ends of an RC connection do with a handshake.
#pragma once

#include "verbs/queues.hpp"
#include "verbs/rc_handshake.hpp"
#include "verbs/ud_sender.hpp"

namespace braid::verbs {

inline void send_handshake(UdSender& sender, driver::Route route, const Handshake& handshake) {
    const Handshake::Words words = handshake.encode();
    sender.send_control(route, std::as_bytes(std::span(words)));
}

/// Lowers the handshake's limits to what this port can do.
inline void limit_to(const HcaPort& port, Handshake& handshake) {
    const ibv_device_attr& limits = port.context().limits();
    const auto reads =
        static_cast<std::uint32_t>(std::min(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom));
    handshake.mtu = std::min<std::uint32_t>(handshake.mtu, port.attributes().active_mtu);
    handshake.reads_in_flight = std::min(handshake.reads_in_flight, reads);
}

inline RcPeer agreed_peer(const UdAddress& address, std::uint32_t queue_pair, const Handshake& accepted) {
    return {address, queue_pair, accepted.first_sequence, static_cast<ibv_mtu>(accepted.mtu),
            static_cast<std::uint8_t>(accepted.reads_in_flight)};
}

}  // namespace braid::verbs
