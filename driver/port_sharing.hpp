// Several links of one process receive on one UDP port. Each is a member of the port's group, and the
// kernel picks the member for each datagram by running a classic BPF program.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>
#include <vector>

namespace braid::driver {

/// A member's number fits a byte.
inline constexpr std::size_t max_port_members = 256;

struct PortMember {
    std::uint64_t incarnation = 0;  ///< Of its endpoint. Zero if the number is vacant.
    bool is_accepting = false;      ///< It takes new clients.

    bool is_live() const { return incarnation != 0; }
};

using SteeringProgram = std::vector<sock_filter>;

/// What a link needs to join a group.
struct PortSharing {
    std::uint64_t incarnation = 0;
    /// Takes the members by number, one of them live at least. The program reads a UDP payload, and returns
    /// the number of a live member.
    SteeringProgram (*make_program)(std::span<const PortMember> members) = nullptr;
};

/// A link's place in a group, which lasts until the link closes.
class PortMembership {
public:
    virtual ~PortMembership() = default;

    virtual std::uint8_t number() const noexcept = 0;

    /// New clients go to the other members from now on. It takes the lock that joining and leaving take.
    virtual void stop_accepting() noexcept = 0;

    /// Any member, by its number. It takes no lock.
    virtual PortMember member(std::uint8_t number) const noexcept = 0;
};

}  // namespace braid::driver
