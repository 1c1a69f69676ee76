#include "tools/perf/braid_channel.hpp"

#include <fmt/core.h>
#include <sched.h>

namespace braid::tools::perf {
namespace {

/// Changes with the layout of any control message, so that unlike versions never misread each other.
constexpr std::uint64_t protocol = 0x7065'7266'0000'0100;

std::uint64_t tag_of(Lane lane) {
    return protocol + static_cast<std::uint64_t>(lane);
}

}  // namespace

BraidChannel::BraidChannel(const Settings& settings, const EndpointOptions& options, bool sleep)
    : domain_(settings),
      peers_(domain_),
      queue_(domain_),
      endpoint_(peers_, queue_, options),
      sleep_(sleep) {}

void BraidChannel::connect(const Address& server) {
    peer_ = peers_.insert(server);
    const Address own = address();
    Request request;
    send(Lane::control, own.bytes(), request);
    wait(request);
}

void BraidChannel::accept() {
    std::array<std::byte, Address::size> client{};
    Request request;
    receive(Lane::control, client, request);
    while (request.pending) {
        queue_.wait(forever);
        collect();
    }
    peer_ = peers_.insert(Address::from_bytes(std::span(client).first(request.length)));
}

template <class Attempt>
void BraidChannel::post(Attempt attempt) {
    Status status = attempt();
    for (; status == Status::again; status = attempt()) collect();
    if (status != Status::ok) fail(status);
}

void BraidChannel::send(Lane lane, ConstBytes message, Request& request) {
    request.pending = true;
    post([&] { return endpoint_.send(peer_, message, {.tag = tag_of(lane), .context = &request}); });
}

void BraidChannel::send_alone(Lane lane, ConstBytes message, Request& request) {
    if (message.size() > largest_copied) return send(lane, message, request);
    post([&] { return endpoint_.inject(peer_, message, {.tag = tag_of(lane)}); });
}

void BraidChannel::receive(Lane lane, Bytes buffer, Request& request) {
    request.pending = true;
    post(
        [&] { return endpoint_.receive(buffer, {.tag = tag_of(lane), .from = peer_, .context = &request}); });
}

Place BraidChannel::expose(Bytes memory) {
    region_.reset();
    if (memory.empty()) return {};
    region_.emplace(domain_, memory,
                    RegionOptions{.remote_read = true, .remote_write = true, .pinned = true});
    return {region_->key(), 0};
}

void BraidChannel::write(ConstBytes source, Place target, Request& request) {
    request.pending = true;
    const PostOptions options{.context = &request, .level = Level::delivery};
    post([&] { return endpoint_.write(peer_, source, {target.key, target.offset}, options); });
}

void BraidChannel::read(Bytes sink, Place source, Request& request) {
    request.pending = true;
    post([&] { return endpoint_.read(peer_, sink, {source.key, source.offset}, {.context = &request}); });
}

void BraidChannel::wait(Request& request) {
    while (request.pending) {
        if (sleep_) queue_.wait(forever);
        collect();
    }
}

void BraidChannel::collect() {
    const std::size_t count = queue_.poll(batch_);
    for (const Completion& completion : std::span(batch_).first(count)) {
        if (completion.status != Status::ok) fail(completion.status);
        *static_cast<Request*>(completion.context) = {.pending = false, .length = completion.length};
    }
    idle_polls_ = count > 0 ? 0 : idle_polls_ + 1;
    if (idle_polls_ >= polls_before_yielding) sched_yield();
}

void BraidChannel::fail(Status status) {
    // The exception will free buffers that other operations still use.
    endpoint_.close(Timeout::zero());
    region_.reset();
    const auto peer = peers_.lookup(peer_);
    throw Error(status, fmt::format("{}: {}", peer ? peer->to_string() : "a client", describe(status)));
}

std::vector<Traffic> BraidChannel::traffic() const {
    std::vector<Traffic> links;
    for (const LinkStatistics& link : endpoint_.statistics().links) {
        Traffic traffic{.packets_sent = link.packets_sent,
                        .bytes_sent = link.bytes_sent,
                        .packets_received = link.packets_received,
                        .bytes_received = link.bytes_received,
                        .packets_resent = link.packets_resent,
                        .rdma_bytes = link.rdma_bytes_read + link.rdma_bytes_written};
        link.device.copy(traffic.device, sizeof traffic.device - 1);
        links.push_back(traffic);
    }
    return links;
}

}  // namespace braid::tools::perf
