#include "tests/soak/service.hpp"

#include <algorithm>
#include <cstring>

namespace braid::test::soak {
namespace {

/// One for each way in which a link may move data.
constexpr std::array<std::size_t, 5> sizes = {Address::size, 200, 3000, 20'001, 70'003};
constexpr std::size_t largest = sizes.back();

// A server's region: counters, a pattern to read, and room to write.
constexpr std::size_t pattern_offset = Client::counter_count * sizeof(std::uint64_t);
constexpr std::size_t scratch_offset = pattern_offset + largest;
constexpr std::uint64_t pattern_seed = 1;

/// A request is its sender's address, and then the pattern of its tag.
Bytes body_of(Bytes request) {
    return request.subspan(Address::size);
}

Buffer first_contents() {
    Buffer memory(scratch_offset + largest);
    fill_pattern(Bytes(memory).subspan(pattern_offset, largest), pattern_seed);
    return memory;
}

}  // namespace

Station::Station(const EndpointOptions& options, Bytes exposed)
    : domain({.devices = "shm,udp:wire0", .peer_timeout = scaled(2s)}),
      table(domain),
      queue(domain),
      region(exposed.empty() ? std::nullopt : std::optional(expose(domain, exposed))),
      endpoint(table, queue, options) {}

Server::Server(const char* address)
    : slots_(slot_count, {Buffer(largest)}),
      memory_(first_contents()),
      station_({.listen = Address::parse(address)}, memory_) {
    for (Slot& slot : slots_) listen(slot);
}

void Server::serve() {
    for (Completion done; (done = station_.queue.next(20ms)).context != nullptr;) {
        Slot& slot = *static_cast<Slot*>(done.context);
        if (done.status != Status::ok) {
            EXPECT_TRUE(is_peer_failure(done.status));
        }
        if (done.operation == Operation::receive && done.status == Status::ok) {
            echo(slot, done);
        } else {
            listen(slot);
        }
    }
}

void Server::listen(Slot& slot) {
    if (slot.client != any_peer) station_.table.remove(std::exchange(slot.client, any_peer));
    ASSERT_EQ(station_.endpoint.receive(slot.bytes, {.tag = 0, .ignore = ~0ULL, .context = &slot}),
              Status::ok);
}

void Server::echo(Slot& slot, const Completion& request) {
    const Bytes bytes = Bytes(slot.bytes).first(request.length);
    ASSERT_TRUE(has_pattern(body_of(bytes), request.tag));
    slot.client = station_.table.insert(Address::from_bytes(bytes.first(Address::size)));
    const Status status = station_.endpoint.send(slot.client, bytes, {.tag = request.tag, .context = &slot});
    if (status == Status::ok) return;
    EXPECT_TRUE(is_peer_failure(status));
    listen(slot);
}

Client::Client(std::uint64_t seed, std::size_t counter)
    : random_(seed), counter_(counter), request_(largest), echo_(largest), sink_(largest) {
    std::memcpy(request_.data(), station_.endpoint.address().bytes().data(), Address::size);
}

Status Client::visit(PeerId server) {
    const std::uint64_t tag = random_();
    const Bytes request = Bytes(request_).first(sizes[random_() % sizes.size()]);
    const Bytes sink = Bytes(sink_).first(sizes[random_() % sizes.size()]);
    fill_pattern(body_of(request), tag);
    std::memset(sink.data(), 0, sink.size());

    const std::uint64_t one = 1;
    const Atomic add{.operand = bytes_of(one), .result = bytes_of(fetched_)};
    Endpoint& endpoint = station_.endpoint;
    const std::array posted = {endpoint.receive(echo_, {.tag = tag, .from = server, .context = &echo_}),
                               endpoint.send(server, request, {.tag = tag}),
                               endpoint.read(server, sink, at(pattern_offset)),
                               endpoint.write(server, request, at(scratch_offset)),
                               endpoint.atomic(server, add, at(counter_ * sizeof one))};
    const Status status = await_all(posted);
    if (status != Status::ok) return status;

    EXPECT_TRUE(has_pattern(body_of(Bytes(echo_).first(request.size())), tag));
    EXPECT_TRUE(has_pattern(sink, pattern_seed));
    return Status::ok;
}

Status Client::await_all(std::span<const Status> posted) {
    Status first_failure = Status::ok;
    const auto note = [&](Status status) {
        if (status == Status::ok || first_failure != Status::ok) return;
        first_failure = status;
        station_.endpoint.cancel(&echo_);  // The restarted server would never send it.
    };
    for (const Status status : posted) note(status);
    for (auto left = std::ranges::count(posted, Status::ok); left > 0; --left) {
        const Status status = station_.queue.next(patience()).status;
        if (status == Status::timed_out) throw std::runtime_error("an operation never ended");
        note(status);
    }
    return first_failure;
}

void Client::drop_late_echoes() {
    while (const auto late = station_.endpoint.claim({.tag = 0, .ignore = ~0ULL}))
        station_.endpoint.discard(late->claim);
}

}  // namespace braid::test::soak
