// fi_cm(3) on an active endpoint.
#pragma once

#include <rdma/fi_cm.h>

#include "ofi-shim/endpoint.hpp"
#include "ofi-shim/event_queue.hpp"

namespace braid::ofi {

class ConnectionRequest;

/// Connection parameters, truncated to max_private_data, as fi_cm(3) allows.
ConstBytes private_data_of(const void* parameters, std::size_t length) noexcept;

/// What an FI_EP_MSG endpoint has beyond the others.
class Connection {
public:
    /// Changes the address to listen on, if `info` has a handle.
    Connection(Endpoint& endpoint, const fi_info& info, EndpointOptions& options);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    /// The endpoint must be closed first. Rejects the connection request if it was not accepted.
    ~Connection();

    int connect(const void* address, const void* parameters, std::size_t length);
    int accept(const void* parameters, std::size_t length);
    int shutdown(std::uint64_t flags);
    int get_peer(void* buffer, std::size_t* length);

    /// An accepting endpoint reports its listener's address, as a TCP socket does.
    std::optional<Address> name;
    /// It holds the one peer.
    std::optional<AddressTable> table;

private:
    ConnectionCallback start();
    void report(const ConnectionEvent& event);

    Endpoint& endpoint_;
    std::shared_ptr<ConnectionRequest> request_;
    std::optional<Address> peer_;
    Use<EventQueue> events_;
    EventQueue::Events reserved_;
};

}  // namespace braid::ofi
