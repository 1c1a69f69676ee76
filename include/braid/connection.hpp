// Connected endpoints: each talks to one peer, which a listener has accepted. See Endpoint::connect().
#pragma once

#include <functional>

#include <braid/address.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>

namespace braid {

/// Bytes that a request to connect, or its answer, can carry.
inline constexpr std::size_t max_private_data = 256;

struct ConnectionEvent {
    enum class Kind : std::uint8_t {
        requested,  ///< At a listener: `address` asks to connect. Accept or reject it.
        connected,  ///< `peer` is the other end's index in the endpoint's table.
        rejected,
        failed,  ///< Before it was connected.
        ended,   ///< After it was connected. Messages that have arrived can still be received.
    };

    Kind kind = Kind::requested;
    Status cause = Status::ok;  ///< With `failed` and `ended`.
    Address address{};          ///< Of the other end.
    PeerId peer = any_peer;
    ConstBytes private_data{};  ///< Valid during the call.
};

/// It runs inside the domain's lock, on the progress thread or on one that calls into the domain. So it must
/// not block, or use anything in that domain.
using ConnectionCallback = std::function<void(const ConnectionEvent&)>;

}  // namespace braid
