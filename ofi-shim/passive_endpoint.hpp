// fi_cm(3) on the listening side.
#pragma once

#include <rdma/fi_cm.h>

#include <memory>

#include <braid/endpoint.hpp>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/event_queue.hpp"
#include "ofi-shim/info.hpp"

namespace braid::ofi {

/// A passive endpoint belongs to no fi_domain, so it has a braid::Domain of its own, which the progress
/// thread serves.
struct Listener {
    Listener(const Settings& settings, const EndpointOptions& options)
        : domain(settings), table(domain), queue(domain), endpoint(table, queue, options) {}

    braid::Domain domain;
    AddressTable table;
    braid::CompletionQueue queue;
    braid::Endpoint endpoint;
};

/// The handle in an FI_CONNREQ event. It is valid until it is answered, and keeps its listener open until
/// then.
class ConnectionRequest : public fid {
public:
    ConnectionRequest(const Fabric& fabric, std::shared_ptr<Listener> listener, const Address& from);

    /// Null if the handle is not, or no longer, a request.
    static std::shared_ptr<ConnectionRequest> find(const fid* handle);
    /// For fi_endpoint. Throws Refusal.
    static std::shared_ptr<ConnectionRequest> attach(const fid* handle);

    /// When a fabric closes: rejects the requests that the program has neither answered nor given an
    /// endpoint.
    static void reject_abandoned(const Fabric& fabric);

    Status accept(braid::Endpoint& acceptor, ConstBytes private_data, ConnectionCallback callback);
    /// Does nothing if it has been answered.
    Status reject(ConstBytes private_data);

    const Address client;
    const Address listener_address;

private:
    void finish();

    const Fabric* fabric_;  ///< Only compared.
    std::shared_ptr<Listener> listener_;
    std::atomic<bool> is_attached_ = false;
};

class PassiveEndpoint : public Object<PassiveEndpoint, fid_pep> {
public:
    PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);
    ~PassiveEndpoint();

    /// If the handle is a passive endpoint, stops it and returns its address, for an active endpoint to use.
    static std::optional<Address> take_address(const struct fid* handle);

    int bind(struct fid* other, std::uint64_t flags);
    int control(int command, void* argument);
    int get_name(void* buffer, std::size_t* length);
    int set_name(void* buffer, std::size_t length);
    int listen();

private:
    Listener& open();
    void stop();
    void report(const ConnectionEvent& event);

    Use<Fabric> fabric_;
    Info info_;
    AddressFormat format_;
    EndpointOptions options_;
    std::size_t backlog_ = SOMAXCONN;
    bool is_listening_ = false;
    Use<EventQueue> events_;
    std::shared_ptr<Listener> listener_;
};

}  // namespace braid::ofi
