#include "tests/fuzz/user.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bitset>

#include "tests/sim/settings.hpp"

namespace braid::fuzz {
namespace user {
namespace {

/// Zeros, with no more rights than a peer has to them.
Bytes mapping(int protection) {
    void* start = mmap(nullptr, User::region_size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "there is memory");
    return {static_cast<std::byte*>(start), User::region_size};
}

const Bytes read_only_memory = mapping(PROT_READ);
const Bytes private_memory = mapping(PROT_NONE);

bool is_inside(ConstBytes part, ConstBytes whole) {
    return part.empty() || (part.data() >= whole.data() && part.size() <= whole.size() &&
                            part.data() <= whole.data() + (whole.size() - part.size()));
}

bool is_zero(ConstBytes bytes) {
    return bytes.empty() || std::memcmp(bytes.data(), read_only_memory.data(), bytes.size()) == 0;
}

template <class Span>
std::vector<Span> in_parts(Span bytes, bool splits) {
    if (!splits) return {bytes};
    return {bytes.first(bytes.size() / 3), {}, bytes.subspan(bytes.size() / 3)};
}

std::optional<std::uint64_t> if_set(bool is_set, std::uint64_t value) {
    return is_set ? std::optional(value) : std::nullopt;
}

}  // namespace
}  // namespace user

User::User(std::unique_ptr<progress::Platform> platform, const EndpointOptions& options)
    : options_(options),
      domain_(
          progress::make_domain(sim::domain_settings({.peer_timeout = peer_timeout}), std::move(platform))),
      table_(domain_),
      queue_(domain_),
      read_only_region_(domain_, user::read_only_memory, {.remote_read = true, .key = read_only_key}),
      private_region_(domain_, user::private_memory, {.key = private_key}),
      endpoint_(table_, queue_, options) {
    reopen_region();
}

User::~User() {
    close(Timeout::zero());
}

void User::call(Input& input) {
    const Call call = input.choose<Call>();
    switch (call) {
    case Call::send:
    case Call::write:
    case Call::read:
    case Call::atomic: return initiate(call, input);
    case Call::receive:
    case Call::receive_many: return receive(call, input);
    case Call::cancel: endpoint_.cancel(reinterpret_cast<void*>(contexts_ - input.below(4))); return;
    case Call::claim: return claim(input);
    case Call::reopen_region: return reopen_region();
    case Call::forget_peer: table_.remove(peer_); return;
    case Call::restart:
        close(std::chrono::milliseconds(input.below(4)));
        endpoint_ = Endpoint(table_, queue_, options_);
        return;
    case Call::inspect: return inspect();
    case Call::count: return;
    }
}

void User::initiate(Call call, Input& input) {
    void* context = add(call, input.one_of(sizes));
    const Bytes buffer = posted_[context].buffer;
    const std::bitset<8> choices(input.byte());
    const PostOptions options{.tag = user::if_set(choices[0] && call == Call::send, choices[1]),
                              .data = user::if_set(choices[2] && call != Call::read, 7),
                              .context = context,
                              .level = choices[3]   ? Level::delivery
                                       : choices[4] ? Level::inject
                                                    : Level::transmit,
                              .more = choices[5],
                              .fence = choices[6]};
    const std::vector<ConstBytes> source = user::in_parts<ConstBytes>(buffer, choices[7]);
    if (call == Call::send) return keep_if_accepted(context, endpoint_.send(peer_, source, options));

    const RemoteMemory remote{input.below(4), input.near(0)};
    if (call == Call::write)
        return keep_if_accepted(context, endpoint_.write(peer_, source, remote, options));
    if (call == Call::read)
        return keep_if_accepted(context,
                                endpoint_.read(peer_, user::in_parts(buffer, choices[7]), remote, options));

    Atomic atomic{.op = input.get<AtomicOp>(), .type = input.get<Datatype>()};
    // Operands of all ones, and of single bits, are where arithmetic overflows.
    const Buffer operand(buffer.size(), input.get<std::byte>());
    if (atomic.op != AtomicOp::read) atomic.operand = operand;
    if (atomic.op >= AtomicOp::swap_if_equal) atomic.compare = operand;
    if (choices[0]) atomic.result = buffer;
    keep_if_accepted(context, endpoint_.atomic(peer_, atomic, remote, options));
}

void User::receive(Call call, Input& input) {
    void* context = add(call, input.one_of(sizes));
    const Bytes buffer = posted_[context].buffer;
    const std::bitset<8> choices(input.byte());
    const ReceiveOptions options{.tag = user::if_set(choices[0], choices[1]),
                                 .ignore = choices[2],
                                 .from = choices[3] ? peer_ : any_peer,
                                 .context = context};
    keep_if_accepted(context, call == Call::receive
                                  ? endpoint_.receive(user::in_parts(buffer, choices[7]), options)
                                  : endpoint_.receive_many(buffer, choices[7] ? 64 : 1, options));
}

void User::claim(Input& input) {
    const std::optional<Arrival> arrival =
        endpoint_.claim({.tag = user::if_set(input.flag(), 0), .ignore = 1});
    if (!arrival) return;
    if (input.flag()) {
        endpoint_.discard(arrival->claim);
        return;
    }
    void* context = add(Call::receive, input.one_of(sizes));
    const Bytes buffer = posted_[context].buffer;
    keep_if_accepted(context, endpoint_.receive(arrival->claim, {&buffer, 1}, {.context = context}));
}

// These walk over the state that packets have shaped.
void User::inspect() {
    endpoint_.flush(Timeout::zero());
    const Statistics whole = endpoint_.statistics();
    require(endpoint_.peer_statistics().size() == whole.peers, "each peer is listed once");
    require(whole.unexpected_bytes == 0 || whole.unexpected_messages > 0, "only messages draw on the pool");
}

void User::reopen_region() {
    open_region_.reset();
    poll();  // Completions of remote writes point into the old memory.
    open_memory_ = Buffer(region_size);
    open_region_.emplace(
        domain_, open_memory_,
        RegionOptions{.remote_read = true, .remote_write = true, .key = open_key, .one_sided = true});
}

// What close() does not return has succeeded, so it leaves nothing to count.
void User::close(Timeout linger) {
    endpoint_.close(linger);
    poll();
    posted_.clear();
}

void* User::add(Call call, std::size_t size) {
    void* context = reinterpret_cast<void*>(++contexts_);
    posted_[context] = {Buffer(size), call};
    return context;
}

void User::keep_if_accepted(void* context, Status status) {
    if (status != Status::ok) posted_.erase(context);
}

void User::poll() {
    std::array<Completion, 16> batch;
    while (const std::size_t count = queue_.poll(batch)) {
        for (const Completion& completion : std::span(batch).first(count)) end(completion);
    }
}

void User::end(const Completion& completion) {
    const ConstBytes received(completion.buffer, completion.buffer != nullptr ? completion.length : 0);
    // An atomic read with remote data is announced too. A write to this memory would have crashed.
    if (completion.operation == Operation::remote_atomic && user::is_inside(received, user::read_only_memory))
        return;
    if (completion.operation == Operation::remote_write || completion.operation == Operation::remote_atomic)
        return require(user::is_inside(received, open_memory_), "a peer writes only where it may");

    const auto found = posted_.find(completion.context);
    require(found != posted_.end(), "an operation ends once");
    const auto& [buffer, call] = found->second;
    require(completion.length <= buffer.size(), "no more bytes move than the buffer holds");
    require(user::is_inside(received, buffer), "a message lies in its receive buffer");
    if (call == Call::send || call == Call::write)
        require(user::is_zero(buffer), "a source is never written");
    if (call != Call::receive_many || completion.released) posted_.erase(found);
}

bool User::awaits_peer() const {
    return std::ranges::any_of(posted_, [](const auto& entry) {
        return entry.second.call != Call::receive && entry.second.call != Call::receive_many;
    });
}

}  // namespace braid::fuzz
