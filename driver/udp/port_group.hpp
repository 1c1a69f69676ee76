// The process's groups of sockets that share a port by SO_REUSEPORT.
#pragma once

#include <memory>

#include "driver/port_sharing.hpp"
#include "driver/udp/port_range.hpp"

namespace braid::driver::udp {

struct PortGroup;

class GroupMembership final : public PortMembership {
public:
    /// Joins the group at this address, or starts one if there is none or the port is zero. Throws Error.
    GroupMembership(const SocketAddress& address, const std::optional<PortRange>& range,
                    const PortSharing& sharing);
    GroupMembership(const GroupMembership&) = delete;
    GroupMembership& operator=(const GroupMembership&) = delete;
    ~GroupMembership() override;

    /// A descriptor of the member's socket, to be closed before the membership ends.
    Socket take_socket() { return std::move(socket_); }

    std::uint8_t number() const noexcept override { return number_; }
    void stop_accepting() noexcept override;
    PortMember member(std::uint8_t number) const noexcept override;

private:
    Birthplace birthplace_;
    std::shared_ptr<PortGroup> group_;
    std::uint8_t number_ = 0;
    Socket socket_;
};

}  // namespace braid::driver::udp
