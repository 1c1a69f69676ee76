#include "ofi-shim/connection.hpp"

#include "ofi-shim/location.hpp"
#include "ofi-shim/passive_endpoint.hpp"

namespace braid::ofi {

ConstBytes private_data_of(const void* parameters, std::size_t length) noexcept {
    if (parameters == nullptr) return {};
    return {static_cast<const std::byte*>(parameters), std::min(length, max_private_data)};
}

Connection::Connection(Endpoint& endpoint, const fi_info& info, EndpointOptions& options)
    : endpoint_(endpoint) {
    if (info.dest_addr != nullptr) peer_ = endpoint.domain->format.decode(info.dest_addr, info.dest_addrlen);
    if (info.handle == nullptr) return;
    if (const std::optional<Address> taken = PassiveEndpoint::take_address(info.handle)) {
        options.listen = taken;
        return;
    }
    request_ = ConnectionRequest::attach(info.handle);
    name = request_->listener_address;
    peer_ = request_->client;
    if (options.listen) options.listen = without_port(*options.listen);
}

Connection::~Connection() {
    if (request_ != nullptr) request_->reject({});
    if (events_) events_->forget(&endpoint_.fid);
}

ConnectionCallback Connection::start() {
    require(!events_, FI_EISCONN, "an endpoint connects or accepts only once");
    const Use<EventQueue>& events =
        endpoint_.bindings.events ? endpoint_.bindings.events : endpoint_.domain->events;
    require(bool(events), FI_ENOEQ, "bind an event queue before fi_connect and fi_accept");
    endpoint_.enable();
    reserved_ = EventQueue::reserve(2);  // For its outcome, and for its end.
    events_ = Use(*events);
    return [this](const ConnectionEvent& event) { report(event); };
}

int Connection::connect(const void* address, const void* parameters, std::size_t length) {
    require(request_ == nullptr, FI_EOPBADSTATE, "an endpoint that was opened for a request must accept it");
    const std::optional<Address> listener =
        address != nullptr ? endpoint_.domain->format.decode(address) : peer_;
    require(listener.has_value(), FI_EINVAL, "fi_connect needs an address");
    ConnectionCallback callback = start();
    peer_ = listener;
    const Status status =
        endpoint_.core->connect(*listener, private_data_of(parameters, length), std::move(callback));
    if (status != Status::ok) events_ = {};
    return -error_number(status);
}

int Connection::accept(const void* parameters, std::size_t length) {
    require(request_ != nullptr, FI_EOPBADSTATE, "fi_accept needs an endpoint that was opened for a request");
    ConnectionCallback callback = start();
    const Status status =
        request_->accept(*endpoint_.core, private_data_of(parameters, length), std::move(callback));
    if (status != Status::ok) events_ = {};
    return -error_number(status);
}

int Connection::shutdown(std::uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_shutdown takes no flags");
    if (!events_) return -FI_ENOTCONN;
    endpoint_.core->shutdown();
    return 0;
}

int Connection::get_peer(void* buffer, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getpeer needs a length");
    if (!peer_) return -FI_ENOTCONN;
    return endpoint_.domain->format.encode(*peer_, buffer, *length) ? 0 : -FI_ETOOSMALL;
}

void Connection::report(const ConnectionEvent& event) {
    using Kind = ConnectionEvent::Kind;
    fid& self = endpoint_.fid;
    switch (event.kind) {
    case Kind::connected:
        return events_->report_connection(reserved_, FI_CONNECTED, self, event.private_data);
    case Kind::ended: return events_->report_connection(reserved_, FI_SHUTDOWN, self, {});
    case Kind::rejected: return events_->report_failure(reserved_, self, FI_ECONNREFUSED, event.private_data);
    default: break;
    }
    int error = error_number(event.cause);
    if (event.cause == Status::closed) error = FI_ECANCELED;
    if (event.cause == Status::peer_closed) error = request_ != nullptr ? FI_ECONNABORTED : FI_ECONNREFUSED;
    events_->report_failure(reserved_, self, error, {});
}

}  // namespace braid::ofi
