// Which of the endpoints that share a port gets a datagram. A connection's packets come from many source
// ports, so only their contents tell.
#pragma once

#include "datapath/wire/packet.hpp"
#include "driver/port_sharing.hpp"
#include "driver/selection.hpp"

namespace braid::net {

/// Has the link that listens join the group at its port, as a link of this endpoint alone. Throws Error.
void share_port(driver::Selection& selection, std::uint64_t incarnation);

/// See driver::PortSharing.
driver::SteeringProgram make_steering_program(std::span<const driver::PortMember> members);

/// Puts the member's number into the highest byte of a token or a probe's id, which answers repeat.
template <class Word>
Word with_member(Word word, const driver::PortMembership* membership) {
    if (membership == nullptr) return word;
    constexpr unsigned shift = 8 * (sizeof word - 1);
    return (word & ~(Word{0xff} << shift)) | Word{membership->number()} << shift;
}

/// Whether a hello that has come to this member would go to another if it were resent. It may have been
/// queued before the members changed, or merged with another member's datagram by the kernel.
bool is_for_another_member(const driver::PortMembership& membership, wire::Token receiver,
                           const wire::Hello& hello);

}  // namespace braid::net
