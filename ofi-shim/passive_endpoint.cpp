#include "ofi-shim/passive_endpoint.hpp"

#include <cstring>
#include <map>

#include "ofi-shim/attributes.hpp"
#include "ofi-shim/connection.hpp"
#include "ofi-shim/option_value.hpp"

namespace braid::ofi {
namespace {

/// The valid values of fi_info::handle. Programs pass stale handles on their error paths, so each is looked
/// up before use.
struct Handles {
    std::mutex mutex;
    std::map<const fid*, std::shared_ptr<ConnectionRequest>> requests;
    std::map<const fid*, PassiveEndpoint*> passive;
};

Handles& handles() {
    static auto& all = *new Handles;  // The progress thread may report a request while the process exits.
    return all;
}

int reject_request(const fid* handle, const void* parameters, std::size_t length) {
    const std::shared_ptr<ConnectionRequest> request = ConnectionRequest::find(handle);
    if (request == nullptr) return -FI_EINVAL;
    return -error_number(request->reject(private_data_of(parameters, length)));
}

fi_ops request_ops{
    .size = sizeof(fi_ops),
    .close = [](fid* handle) { return reject_request(handle, nullptr, 0); },
    .bind = unsupported,
    .control = unsupported,
    .ops_open = unsupported,
};

int reject(PassiveEndpoint& /*endpoint*/, fid* handle, const void* parameters, std::size_t length) {
    return reject_request(handle, parameters, length);
}

int get_option(PassiveEndpoint& /*endpoint*/, int level, int name, void* value, std::size_t* length) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE) return -FI_ENOPROTOOPT;
    return write_option<std::size_t>(max_private_data, value, length);
}

int set_option(PassiveEndpoint& /*endpoint*/, int /*level*/, int /*name*/, const void* /*value*/,
               std::size_t /*length*/) {
    return -FI_ENOPROTOOPT;
}

fi_ops_ep endpoint_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = unsupported,
    .getopt = call<&get_option>,
    .setopt = call<&set_option>,
    .tx_ctx = unsupported,
    .rx_ctx = unsupported,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported,
};

fi_ops_cm listening_ops{
    .size = sizeof(fi_ops_cm),
    .setname = call<&PassiveEndpoint::set_name>,
    .getname = call<&PassiveEndpoint::get_name>,
    .getpeer = unsupported,
    .connect = unsupported,
    .listen = call<&PassiveEndpoint::listen>,
    .accept = unsupported,
    .reject = call<&reject>,
    .shutdown = unsupported,
    .join = unsupported,
};

void replace_address(void*& field, std::size_t& length, const std::string& encoded) {
    std::free(std::exchange(field, duplicate<void>(encoded)));
    length = encoded.size();
}

}  // namespace

ConnectionRequest::ConnectionRequest(const Fabric& fabric, std::shared_ptr<Listener> listener,
                                     const Address& from)
    : fid{.fclass = FI_CLASS_CONNREQ, .ops = &request_ops},
      client(from),
      listener_address(listener->endpoint.address()),
      fabric_(&fabric),
      listener_(std::move(listener)) {}

std::shared_ptr<ConnectionRequest> ConnectionRequest::find(const fid* handle) {
    const std::lock_guard lock(handles().mutex);
    const auto found = handles().requests.find(handle);
    return found != handles().requests.end() ? found->second : nullptr;
}

std::shared_ptr<ConnectionRequest> ConnectionRequest::attach(const fid* handle) {
    std::shared_ptr<ConnectionRequest> request = find(handle);
    require(request != nullptr && !request->is_attached_.exchange(true), FI_EINVAL,
            "fi_info::handle is neither a passive endpoint nor a request that waits for an endpoint");
    return request;
}

Status ConnectionRequest::accept(braid::Endpoint& acceptor, ConstBytes private_data,
                                 ConnectionCallback callback) {
    if (listener_ == nullptr) return Status::closed;
    const Status status = acceptor.accept(listener_->endpoint, client, private_data, std::move(callback));
    if (status == Status::ok) finish();
    return status;
}

Status ConnectionRequest::reject(ConstBytes private_data) {
    if (listener_ == nullptr) return Status::ok;
    const Status status = listener_->endpoint.reject(client, private_data);
    finish();
    return status;
}

void ConnectionRequest::reject_abandoned(const Fabric& fabric) {
    const auto find_abandoned = [&]() -> std::shared_ptr<ConnectionRequest> {
        const std::lock_guard lock(handles().mutex);
        for (const auto& [handle, request] : handles().requests) {
            if (request->fabric_ == &fabric && !request->is_attached_) return request;
        }
        return nullptr;
    };
    while (const auto request = find_abandoned()) request->reject({});
}

/// The caller must hold a reference to the request, since this drops the one in handles().
void ConnectionRequest::finish() {
    listener_.reset();
    const std::lock_guard lock(handles().mutex);
    handles().requests.erase(this);
}

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : Object(FI_CLASS_PEP, context),
      fabric_(fabric),
      info_(copy_of(info)),
      format_(info.addr_format),
      options_(options_for(info)) {
    require(info.ep_attr->type == FI_EP_MSG, FI_EINVAL, "fi_passive_ep needs an fi_info for FI_EP_MSG");
    if (!options_.listen) options_.listen = default_listen_for(info);
    ops = &endpoint_ops;
    cm = &listening_ops;
    const std::lock_guard lock(handles().mutex);
    handles().passive[&fid] = this;
}

PassiveEndpoint::~PassiveEndpoint() {
    stop();
    const std::lock_guard lock(handles().mutex);
    handles().passive.erase(&fid);
}

/// Requests that the program has read stay valid.
void PassiveEndpoint::stop() {
    if (std::exchange(is_listening_, false)) {
        listener_->endpoint.listen({});
        events_->forget(&fid);
    }
    listener_.reset();
}

std::optional<Address> PassiveEndpoint::take_address(const struct fid* handle) {
    std::unique_lock lock(handles().mutex);
    const auto found = handles().passive.find(handle);
    if (found == handles().passive.end()) return std::nullopt;
    PassiveEndpoint& passive = *found->second;
    lock.unlock();

    const std::optional<Address> address = bare_address(passive.open().endpoint.address());
    require(address.has_value(), FI_EINVAL, "the passive endpoint has no IP address and port to hand over");
    passive.stop();
    return address;
}

Listener& PassiveEndpoint::open() {
    if (listener_ != nullptr) return *listener_;
    Settings settings = settings_for(*fabric_, *info_);
    settings.threading = Threading::safe;
    listener_ = std::make_shared<Listener>(settings, options_);
    return *listener_;
}

int PassiveEndpoint::bind(struct fid* other, std::uint64_t /*flags*/) {
    require(other->fclass == FI_CLASS_EQ, FI_EINVAL, "a passive endpoint binds only an event queue");
    require(!is_listening_, FI_EOPBADSTATE, "bind the event queue before fi_listen");
    events_ = Use(object_of<EventQueue>(other));
    return 0;
}

int PassiveEndpoint::control(int command, void* argument) {
    if (command != FI_BACKLOG) return -FI_ENOSYS;
    require(argument != nullptr && *static_cast<int*>(argument) > 0, FI_EINVAL,
            "FI_BACKLOG takes an int above zero");
    backlog_ = *static_cast<int*>(argument);
    return is_listening_ ? listen() : 0;
}

int PassiveEndpoint::get_name(void* buffer, std::size_t* length) {
    require(length != nullptr, FI_EINVAL, "fi_getname needs a length");
    return format_.encode(open().endpoint.address(), buffer, *length) ? 0 : -FI_ETOOSMALL;
}

int PassiveEndpoint::set_name(void* buffer, std::size_t length) {
    require(!is_listening_, FI_EOPBADSTATE, "call fi_setname before fi_listen");
    const std::optional<Address> listen = bare_address(format_.decode(buffer, length));
    require(listen.has_value(), FI_EINVAL, "fi_setname needs an IP address and a port");
    options_.listen = listen;
    replace_address(info_->src_addr, info_->src_addrlen, format_.encode(*listen));
    stop();
    open();
    return 0;
}

int PassiveEndpoint::listen() {
    require(bool(events_), FI_ENOEQ, "bind an event queue before fi_listen");
    const auto callback = [this](const ConnectionEvent& event) { report(event); };
    const Status status = open().endpoint.listen(callback, backlog_);
    is_listening_ = status == Status::ok;
    return -error_number(status);
}

void PassiveEndpoint::report(const ConnectionEvent& event) {
    Info info = copy_of(*info_);
    if (!format_.is_socket() || bare_address(event.address))
        replace_address(info->dest_addr, info->dest_addrlen, format_.encode(event.address));
    const auto request = std::make_shared<ConnectionRequest>(*fabric_, listener_, event.address);
    info->handle = request.get();
    EventQueue::Events reserved = EventQueue::reserve(1);

    const std::lock_guard lock(handles().mutex);
    handles().requests[request.get()] = request;
    events_->report_connection(reserved, FI_CONNREQ, fid, event.private_data, std::move(info));
}

}  // namespace braid::ofi
