#include "tools/perf/braid_channel.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <utility>

namespace braid::tools::perf {

constexpr std::chrono::seconds longest_greeting{5};

SharedEndpoint::SharedEndpoint(const Settings& settings, const EndpointOptions& options, bool sleep)
    : settings_(settings),
      listens_(options.listen.has_value()),
      domain_(settings),
      peers_(domain_),
      queue_(domain_),
      endpoint_(peers_, queue_, options),
      sleep_(sleep) {}

PeerId SharedEndpoint::connect(const Address& server) {
    const PeerId peer = peers_.insert(server);
    const bool sleeps = std::exchange(sleep_, true);  // The server may not have started yet.
    BraidChannel(*this, peer).tell(address());
    sleep_ = sleeps;
    return peer;
}

// Any endpoint takes a client's first message, but only a server that is free greets.
void SharedEndpoint::await_greeting(PeerId peer) {
    const auto deadline = std::chrono::steady_clock::now() + longest_greeting;
    Arrival greeting;
    for (;;) {
        const Status status = endpoint_.probe({.tag = tag_of(Lane::control), .from = peer}, greeting);
        if (status == Status::ok) return;
        if (status != Status::no_message) fail(peer, status);
        if (std::chrono::steady_clock::now() > deadline) break;
        queue_.wait(std::chrono::milliseconds(1));
    }
    throw std::runtime_error(
        fmt::format("{} is a Braid endpoint, but has not answered as braid perf within {} s; it is another "
                    "program, or is "
                    "stopped or busy with another client; start `braid perf --listen` there",
                    peers_.lookup(peer)->to_string(), longest_greeting.count()));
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
    rpc_.reset();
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

Place SharedEndpoint::expose(Bytes memory, bool one_sided) {
    region_.reset();
    if (memory.empty()) return {};
    region_.emplace(domain_, memory,
                    RegionOptions{.remote_read = true,
                                  .remote_write = true,
                                  .pinned = true,
                                  .one_sided = one_sided,
                                  .kind = memory_kind_});
    return {region_->key(), 0};
}

Place BraidChannel::expose(Bytes memory) {
    return shared_.expose(memory, false);
}

Place BraidChannel::expose_to_nic(Bytes memory) {
    return shared_.expose(memory, true);
}

MemoryRegion BraidChannel::register_cuda(Bytes memory) {
    return {shared_.domain_, memory, {.pinned = true, .kind = MemoryKind::cuda}};
}

void BraidChannel::write_batch(ConstBytes source, Place target, std::span<const Range> ranges,
                               Request& request) {
    request.pending = true;
    post([&](Endpoint& endpoint) {
        return endpoint.write_batch(peer_, source, {target.key, target.offset}, ranges,
                                    {.data = 0, .context = &request});
    });
}

// A server that listens on one address opens its node there too, on any port.
RpcSide& BraidChannel::rpc_side() {
    if (!shared_.rpc_) {
        const std::string own = shared_.address().to_string();
        rpc::Options options{.max_size = SIZE_MAX};
        if (shared_.listens_) options.listen = Address::parse(own.substr(0, own.rfind(':')) + ":0");
        shared_.rpc_.emplace(shared_.settings_, options);
    }
    return *shared_.rpc_;
}

void BraidChannel::advance_rpc() {
    rpc::Node& node = shared_.rpc_->node;
    if (shared_.sleep_ ? node.wait(std::chrono::milliseconds(100)) == Status::ok : node.poll()) {
        shared_.idle_polls_ = 0;
    } else if (shared_.sleep_ || ++shared_.idle_polls_ >= polls_before_yielding) {
        shared_.collect();
    }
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
    std::vector<LinkStatistics> links = shared_.endpoint_.statistics().links;
    if (!shared_.rpc_) return links;
    for (const LinkStatistics& more : shared_.rpc_->node.statistics().links) {
        const auto same = std::ranges::find(links, more.device, &LinkStatistics::device);
        if (same == links.end()) continue;
        for (const auto total :
             {&LinkStatistics::packets_sent, &LinkStatistics::bytes_sent, &LinkStatistics::packets_received,
              &LinkStatistics::bytes_received, &LinkStatistics::packets_resent,
              &LinkStatistics::rdma_bytes_read, &LinkStatistics::rdma_bytes_written}) {
            (*same).*total += more.*total;
        }
    }
    return links;
}

}  // namespace braid::tools::perf
