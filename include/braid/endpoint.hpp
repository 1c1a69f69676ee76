#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <braid/address.hpp>
#include <braid/atomic.hpp>
#include <braid/completion.hpp>
#include <braid/connection.hpp>
#include <braid/memory.hpp>
#include <braid/statistics.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>
#include <braid/value.hpp>

namespace braid {

class SharedReceiveQueue;

/// What a successful completion means. Reads and fetching atomics always wait for their data.
enum class Level : std::uint8_t {
    inject,    ///< The caller may reuse the buffer.
    transmit,  ///< The peer has the data and all that was ordered before it: exiting loses nothing.
    delivery,  ///< RMA is visible; a message is in a receive buffer, or held until there is one.
};

/// For sends, RMA and atomics.
struct PostOptions {
    /// Sends only. Tagged and untagged messages never match each other's receives.
    std::optional<std::uint64_t> tag{};
    /// Handed to the peer in its completion. With it, a write or an atomic completes there too.
    std::optional<std::uint64_t> data{};
    void* context = nullptr;
    Level level = Level::transmit;
    bool copy = false;   ///< The buffer is free when the call returns. max_inject_size at most.
    bool quiet = false;  ///< Write no completion on success. Counters still count.
    bool more = false;   ///< Another post follows at once, so this one may wait to share its packet.
    bool fence = false;  ///< This and later operations wait until earlier ones to the peer have ended.
    /// At the deadline it ends as by Endpoint::abort(), with Status::expired. If unsent, it is never sent.
    Deadline deadline{};
};

struct ReceiveOptions {
    std::optional<std::uint64_t> tag{};
    std::uint64_t ignore = 0;  ///< Tag bits that need not match.
    PeerId from = any_peer;
    void* context = nullptr;
    bool quiet = false;   ///< Write no completion on success. Counters still count.
    Deadline deadline{};  ///< It then ends as by Endpoint::abort(), with Status::expired.
};

struct EndpointOptions {
    /// Listen on this bare `ip:port` (port 0: any), so that peers need no more than that to reach the
    /// endpoint. It then always has a udp link. An IP address of all zeros picks the best interface.
    std::optional<Address> listen{};
    /// Where receives and peers' writes complete, if not on the endpoint's main queue.
    CompletionQueue* receive_queue = nullptr;
    /// Each counts the operations of its kind. Atomics count as writes, or as reads if they fetch.
    struct Counters {
        Counter* send = nullptr;
        Counter* receive = nullptr;
        Counter* write = nullptr;
        Counter* read = nullptr;
        Counter* remote_write = nullptr;
        Counter* remote_read = nullptr;
    } counters{};
    /// Sends, RMA and atomics under way before posts return `again`. Unmatched sends do not count.
    std::size_t transmit_depth = 1024;
    /// Larger sends are refused. Receives and RMA are not bound by it.
    std::uint64_t max_send_size = max_transfer_size;
    /// Whether messages to one peer match in the order sent.
    bool ordered = true;
    /// Complete receives from peers outside the table with unknown_sender, which reveals their address.
    bool report_unknown_senders = false;
    /// Overrides Settings::job_key.
    std::optional<std::string> job_key{};
    /// The pool for payloads that arrive before their receive. Past it, data waits at the sender.
    /// Each sender may exceed it by its first 64 KiB.
    std::size_t unexpected_bytes = std::size_t{64} << 20;
    /// How many messages may wait for a receive. Past it, their senders stall.
    std::size_t unexpected_messages = 500'000;
    /// Receives that are directed at a peer stay posted when it closes. They still fail if it dies.
    bool receives_outlast_peers = false;
    /// close() also waits, within its linger, for large sends to be matched.
    bool close_awaits_matches = false;
    /// Messages are datagrams of 64 KiB at most, for both ends: a send succeeds as soon as it is copied, and
    /// nothing reports its loss. They are dropped when too many wait for a silent peer, or for a receive.
    bool datagrams = false;
    /// Where messages look for a receive if none of the endpoint's own matches.
    SharedReceiveQueue* shared_receives = nullptr;
    /// How many contexts its address has, this endpoint included. See add_context().
    std::size_t contexts = 1;
    /// False: peers on this host are reached over the network too.
    bool shared_memory = true;
    /// A peer that is not in the table gets an id when it connects. Each connection is watched even while
    /// idle, and is reported by Operation::peer_joined and peer_left. After that, sends to such an id fail.
    bool accept_peers = false;
    /// A message that no receive matches is claimed at once, and reported by Operation::arrival.
    bool report_arrivals = false;
    /// Endpoints of this process that set it may `listen` on one ip:port, 256 at most. Each client goes to
    /// one of them, and a full address leads to its own endpoint. It needs the udp link, not dpdk.
    bool share_port = false;
};

/// A message that has arrived and waits for a receive.
struct Arrival {
    std::uint64_t length = 0;
    std::uint64_t tag = 0;
    std::optional<std::uint64_t> data{};
    PeerId peer = any_peer;
    Claim claim{};  ///< Set by claim() only.
};

/// Sends to and receives from any number of peers, with no connections to make.
///
/// A post that returns Status::ok is accepted and ends exactly once: with a completion, or in the result
/// of close(). Until then its buffers belong to Braid. With any other status, the post had no effect.
class BRAID_API Endpoint {
public:
    /// Opens the domain's devices. The table, queues and counters must be of one domain. Throws Error.
    Endpoint(AddressTable& peers, CompletionQueue& queue, const EndpointOptions& options = {});
    Endpoint(Endpoint&&) noexcept;
    Endpoint& operator=(Endpoint&&) noexcept;
    /// Calls close().
    ~Endpoint();

    Address address() const noexcept;

    /// Replaces the queues and counters, also for operations that are under way. Throws Error.
    void bind(CompletionQueue& queue, CompletionQueue& receive_queue,
              const EndpointOptions::Counters& counters);

    /// Makes a new endpoint, of any domain, a context of this one. Peers reach it as context_of() this one,
    /// and see its messages as coming from this one. Throws Error.
    void add_context(std::size_t index, Endpoint& context);

    [[nodiscard]] Status send(PeerId to, ConstBytes message, const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status send(PeerId to, std::span<const ConstBytes> parts,
                              const PostOptions& options = {}) noexcept;

    /// Copies the bytes before it returns. Only a failure writes a completion.
    [[nodiscard]] Status inject(PeerId to, ConstBytes message, PostOptions options = {}) noexcept {
        options.copy = true;
        options.quiet = true;
        return send(to, message, options);
    }

    /// Receives match in the order posted. A buffer may have any size.
    [[nodiscard]] Status receive(Bytes buffer, const ReceiveOptions& options = {}) noexcept;
    [[nodiscard]] Status receive(std::span<const Bytes> parts, const ReceiveOptions& options = {}) noexcept;

    /// The same three for one value, such as an integer or a struct. A temporary is copied.
    template <PlainValue Value>
        requires(std::is_lvalue_reference_v<Value> || sizeof(Value) <= max_inject_size)
    [[nodiscard]] Status send(PeerId to, Value&& value, PostOptions options = {}) noexcept {
        if (!std::is_lvalue_reference_v<Value>) options.copy = true;
        return send(to, std::as_bytes(std::span(std::addressof(value), 1)), options);
    }
    template <PlainValue Value>
    [[nodiscard]] Status inject(PeerId to, const Value& value, const PostOptions& options = {}) noexcept {
        return inject(to, std::as_bytes(std::span(std::addressof(value), 1)), options);
    }
    /// A shorter message fills only the start of the value: see Completion::length.
    template <PlainValue Value>
        requires(!std::is_const_v<Value>)
    [[nodiscard]] Status receive(Value& value, const ReceiveOptions& options = {}) noexcept {
        return receive(std::as_writable_bytes(std::span(std::addressof(value), 1)), options);
    }

    /// Packs message after message into one buffer, with a completion for each, until fewer than
    /// `min_free` bytes are left or the next one does not fit. Exactly one completion has `released`.
    [[nodiscard]] Status receive_many(Bytes buffer, std::size_t min_free,
                                      const ReceiveOptions& options = {}) noexcept;

    /// Ends one receive with this context that has not matched yet. Status::no_message if there is none.
    Status cancel(void* context) noexcept;

    enum class Direction : std::uint8_t { transmit, receive };

    /// Ends the oldest operation with this context, however far it has come, and without waiting for the
    /// peer. Its completion has Status::cancelled, unless it ends by itself while a NIC still has its buffer.
    /// Status::no_message if there is none.
    Status abort(void* context, std::optional<Direction> only = {}) noexcept;
    /// Likewise for every operation to or from the peer, and drops its messages that wait unclaimed. With
    /// accept_peers, it also ends the connection.
    Status abort(PeerId peer) noexcept;

    /// Makes progress, then describes the message that this receive would match.
    std::optional<Arrival> peek(const ReceiveOptions& options) noexcept;
    /// Like peek(), and no other receive can match the message afterwards.
    std::optional<Arrival> claim(const ReceiveOptions& options) noexcept;
    /// Like peek(): ok, no_message, or the failure that a receive from `options.from` would end with. That
    /// peer is watched from then on, even while idle.
    Status probe(const ReceiveOptions& options, Arrival& arrival) noexcept;
    /// Receives a claimed message. Of the options, context, quiet and deadline apply.
    template <std::convertible_to<Bytes> Buffer>  // A template, so that `{}` stays an empty list of parts.
    [[nodiscard]] Status receive(Claim claim, Buffer&& buffer, const ReceiveOptions& options = {}) noexcept {
        const Bytes only = buffer;
        return receive(claim, std::span(&only, 1), options);
    }
    [[nodiscard]] Status receive(Claim claim, std::span<const Bytes> parts,
                                 const ReceiveOptions& options = {}) noexcept;
    /// Drops a claimed message, with no completion here. Its send succeeds. out_of_memory keeps the claim.
    Status discard(Claim claim) noexcept;

    [[nodiscard]] Status write(PeerId to, ConstBytes source, RemoteMemory target,
                               const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status write(PeerId to, std::span<const ConstBytes> parts, RemoteMemory target,
                               const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status read(PeerId from, Bytes sink, RemoteMemory source,
                              const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status read(PeerId from, std::span<const Bytes> parts, RemoteMemory source,
                              const PostOptions& options = {}) noexcept;
    /// One operation that moves many ranges, in any order. Its remote data reaches the target only once every
    /// byte has arrived. The list is Braid's until it ends, like the buffer.
    [[nodiscard]] Status write_batch(PeerId to, ConstBytes source, RemoteMemory target,
                                     std::span<const Range> ranges, const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status read_batch(PeerId from, Bytes sink, RemoteMemory source,
                                    std::span<const Range> ranges, const PostOptions& options = {}) noexcept;
    [[nodiscard]] Status atomic(PeerId to, const Atomic& atomic, RemoteMemory target,
                                const PostOptions& options = {}) noexcept;
    /// Scatters the old values over `results`, in place of Atomic::result.
    [[nodiscard]] Status atomic(PeerId to, const Atomic& atomic, std::span<const Bytes> results,
                                RemoteMemory target, const PostOptions& options = {}) noexcept;

    /// Blocks until the RMA and atomics accepted before the call are delivered and the sends have reached
    /// their own level, whatever other threads post meanwhile. It never waits for receives. Returns
    /// timed_out, or the status of the latest such operation to fail since the previous flush, or ok.
    Status flush(TimeLimit timeout) noexcept;
    /// The same for the operations to one peer. Once this endpoint has used context_of(), it waits for all.
    Status flush(PeerId peer, TimeLimit timeout) noexcept;

    /// Cancels receives, withdraws sends that still wait for a match, delivers the rest for at most
    /// `linger`, and tells the peers. It writes no completions: it returns the operations that did not
    /// succeed, injected ones included, and all others did. No buffer is touched afterwards.
    std::vector<Failure> close(TimeLimit linger = std::chrono::seconds(2)) noexcept;

    /// Like close(), but each operation ends with its completion, and a connection reports its end.
    void shutdown(TimeLimit linger = std::chrono::seconds(2)) noexcept;

    /// Ends the operations of one direction, each with its completion, and keeps the endpoint open. Receives
    /// that have not matched are cancelled. After `linger`, the connections of those that remain are reset.
    void drain(Direction direction, TimeLimit linger = std::chrono::seconds(2)) noexcept;

    /// Reports requests to connect. While `backlog` are unanswered, further ones are rejected.
    Status listen(ConnectionCallback callback, std::size_t backlog = 4096) noexcept;
    Status reject(const Address& client, ConstBytes private_data = {}) noexcept;
    /// Asks a listener for a connection, once in an endpoint's life. The callback gets `rejected`, `failed`,
    /// or `connected` and later `ended`. The other end is put in the table, it is watched even while idle,
    /// and all receives are directed at it.
    [[nodiscard]] Status connect(const Address& listener, ConstBytes private_data,
                                 ConnectionCallback callback) noexcept;
    /// Makes this endpoint the other end, likewise. The listener may be of another domain.
    [[nodiscard]] Status accept(Endpoint& listener, const Address& client, ConstBytes private_data,
                                ConnectionCallback callback) noexcept;

    /// Also works after close().
    Statistics statistics() const;
    /// One entry for each peer that the endpoint holds state for, so it takes time in proportion.
    std::vector<PeerStatistics> peer_statistics() const;

private:
    static auto bindings_for(progress::Domain& domain, CompletionQueue& queue, CompletionQueue& receive_queue,
                             const EndpointOptions::Counters& counters);

    progress::Handle<std::unique_ptr<progress::Endpoint>> state_;
};

}  // namespace braid
