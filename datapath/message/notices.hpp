#pragma once

#include <unordered_map>

#include "datapath/message/flow_control.hpp"
#include "datapath/message/operations.hpp"

namespace braid::message {

/// Reports the remote data of peers' one-sided writes, whose bytes are in memory already. See one_sided.hpp.
class Notices {
public:
    Notices(const memory::Regions& regions, Operations& operations, FlowControl& flow_control)
        : regions_(regions), operations_(operations), flow_control_(flow_control) {}

    /// The name of the link on which the peer may send immediates. It is the same for the whole connection,
    /// so that they arrive in order.
    std::optional<std::uint8_t> accept_immediates(Peer& peer);

    // These return as Receiver::on_message() does.
    Status on_notice(Peer& peer, const wire::Notice& notice);
    Status on_immediate(Peer& peer, std::uint32_t data, std::uint32_t length);
    Status on_query(Peer& peer, const wire::ImmediateQuery& query);

    void on_closed(const Peer& peer) { immediates_.erase(&peer); }

private:
    struct Immediates {
        std::optional<std::uint8_t> link;
        wire::Serial received = 0;
        wire::Serial last_asked = 0;
        bool is_last_missing = false;  ///< The peer was told so and sends its data again, so it is ignored.
    };

    Status report(Peer& peer, std::uint64_t data, std::byte* buffer, std::uint64_t length);

    const memory::Regions& regions_;
    Operations& operations_;
    FlowControl& flow_control_;
    std::unordered_map<const Peer*, Immediates> immediates_;
};

}  // namespace braid::message
