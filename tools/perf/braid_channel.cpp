#include "tools/perf/braid_channel.hpp"

#include <fmt/core.h>
#include <sched.h>

namespace braid::tools::perf {

SharedEndpoint::SharedEndpoint(const Settings& settings, const EndpointOptions& options, bool sleep)
    : domain_(settings),
      peers_(domain_),
      queue_(domain_),
      endpoint_(peers_, queue_, options),
      sleep_(sleep) {}

PeerId SharedEndpoint::connect(const Address& server) {
    const PeerId peer = peers_.insert(server);
    BraidChannel(*this, peer).tell(address());
    return peer;
}

PeerId SharedEndpoint::accept() {
    std::array<std::byte, Address::size> client{};
    Request request;
    BraidChannel(*this, any_peer).receive(Lane::control, client, request);
    while (request.pending) {
        queue_.wait(forever);
        collect();
    }
    return peers_.insert(Address::from_bytes(std::span(client).first(request.length)));
}

void SharedEndpoint::await() {
    if (sleep_) queue_.wait(forever);
    collect();
}

void SharedEndpoint::collect() {
    const std::size_t count = queue_.poll(batch_);
    for (const Completion& completion : std::span(batch_).first(count)) {
        if (completion.status != Status::ok) fail(completion.peer, completion.status);
        // What was injected has no request.
        if (auto* request = static_cast<Request*>(completion.context)) {
            *request = {.pending = false, .length = completion.length};
        }
    }
    idle_polls_ = count > 0 ? 0 : idle_polls_ + 1;
    if (idle_polls_ >= polls_before_yielding) sched_yield();
}

void SharedEndpoint::fail(PeerId peer, Status status) {
    endpoint_.close(Timeout::zero());
    region_.reset();
    const auto address = peers_.lookup(peer);
    throw Error(status, fmt::format("{}: {}", address ? address->to_string() : "a client", describe(status)));
}

template <class Attempt>
void BraidChannel::post(Attempt attempt) {
    Status status = attempt(shared_.endpoint_);
    for (; status == Status::again; status = attempt(shared_.endpoint_)) shared_.collect();
    if (status != Status::ok) shared_.fail(peer_, status);
}

void BraidChannel::send(Lane lane, ConstBytes message, Request& request) {
    request.pending = true;
    const PostOptions options{.tag = tag_of(lane), .context = &request};
    post([&](Endpoint& endpoint) { return endpoint.send(peer_, message, options); });
}

void BraidChannel::send_alone(Lane lane, ConstBytes message, Request& request) {
    if (message.size() > largest_copied) return send(lane, message, request);
    post([&](Endpoint& endpoint) { return endpoint.inject(peer_, message, {.tag = tag_of(lane)}); });
}

void BraidChannel::receive(Lane lane, Bytes buffer, Request& request) {
    request.pending = true;
    const ReceiveOptions options{.tag = tag_of(lane), .from = peer_, .context = &request};
    post([&](Endpoint& endpoint) { return endpoint.receive(buffer, options); });
}

void BraidChannel::wait(Request& request) {
    while (request.pending) shared_.await();
}

Place BraidChannel::expose(Bytes memory) {
    shared_.region_.reset();
    if (memory.empty()) return {};
    shared_.region_.emplace(shared_.domain_, memory,
                            RegionOptions{.remote_read = true, .remote_write = true, .pinned = true});
    return {shared_.region_->key(), 0};
}

void BraidChannel::write(ConstBytes source, Place target, Request& request) {
    request.pending = true;
    const PostOptions options{.context = &request, .level = Level::delivery};
    post([&](Endpoint& endpoint) {
        return endpoint.write(peer_, source, {target.key, target.offset}, options);
    });
}

void BraidChannel::read(Bytes sink, Place source, Request& request) {
    request.pending = true;
    post([&](Endpoint& endpoint) {
        return endpoint.read(peer_, sink, {source.key, source.offset}, {.context = &request});
    });
}

void BraidChannel::atomic(AtomicKind kind, AtomicWords& words, Place target, Request& request) {
    request.pending = true;
    Atomic operation{.operand = std::as_bytes(std::span(&words.operand, 1)),
                     .result = std::as_writable_bytes(std::span(&words.fetched, 1))};
    if (kind == AtomicKind::compare_swap) {
        operation.op = AtomicOp::swap_if_equal;
        operation.compare = std::as_bytes(std::span(&words.compare, 1));
    }
    post([&](Endpoint& endpoint) {
        return endpoint.atomic(peer_, operation, {target.key, target.offset}, {.context = &request});
    });
}

std::vector<LinkStatistics> BraidChannel::links() const {
    return shared_.endpoint_.statistics().links;
}

}  // namespace braid::tools::perf
