// A connection is two channels: one that this end writes, and one in the peer's segment that it reads.
//
// The end that connects offers its channel in a hello. The other end pairs a channel of its own with it. If
// both connect at once, each pairs with the other's offer. An offer that cannot be paired, because one of the
// two has closed, is read to its end all the same, and its connection then closes. Frames may follow a hello
// at once, unless the connection could fall back to the network; see fallback.cpp.
//
// To close, an end marks both channels and reads what is left. A writer looks for the mark after each frame,
// and does not count the frame as acknowledged if it is there.
#pragma once

#include "driver/shm/peer.hpp"
#include "driver/shm/reader.hpp"
#include "driver/shm/socket.hpp"
#include "driver/shm/writer.hpp"

namespace braid::driver::shm {

class Attach;
class ConnectionTable;
class EventSet;
class PeerTable;
class Poller;
enum class HelloResult : std::uint8_t;

/// The parts of a transport that its connections use.
struct Services {
    EventSet& events;
    PeerTable& peers;
    SendPools& pools;
    Poller& poller;
    ConnectionTable& connections;
    Attach& attach;
    std::uint64_t corrupt_channels = 0;
    bool has_warned_of_fallback = false;
};

struct LocalEndpoint {
    Address address;
    Acceptor& acceptor;
    bool is_accepting = true;
    bool has_warned = false;
    /// The packets of its connections that have ended, and the bytes of all its RDMA.
    LinkStatistics statistics{.device = "shm"};
};

/// What the Poller keeps in each connection.
struct PollState : Hook<struct Due>, Hook<struct Delayed>, Hook<struct NoDoorbell> {
    // The two lists that every poll walks are singly linked, which takes the fewest instructions.
    ShmConnection* next_polled = nullptr;
    ShmConnection* next_waiting = nullptr;
    bool is_listed_as_waiting = false;
    bool is_polled = false;  ///< Every poll looks at its next slot.
    /// When its writer was told to ring the doorbell again. Polling goes on for store_delay after that.
    Time unwatched_at = never;
    Time busy_at{};           ///< When a review last saw it move.
    Position mark = 0;        ///< The reader's position at that review, or after the latest sleep.
    std::uint64_t sleep = 0;  ///< The number of the sleep after which `mark` was set.
    Time retry_at = never;
};

class ShmConnection final : public Connection, public PollState, public Hook<Peer> {
public:
    /// Throws std::bad_alloc.
    ShmConnection(Services& services, LocalEndpoint& endpoint, std::shared_ptr<Peer> peer,
                  const Address& remote);
    ~ShmConnection();

    bool send(const Frame& frame) noexcept override;
    void flush() noexcept override {}
    bool detach(ConstBytes /*memory*/) noexcept override { return true; }
    void verify() noexcept override;
    void abort(Status cause) noexcept override;
    void drop() noexcept override;
    std::span<RdmaRail> rdma_rails(std::span<RdmaRail> space) noexcept override;
    void describe(PeerStatistics& statistics) const override;

    // For the ConnectionTable.

    void set_handler(ConnectionHandler& handler);
    /// Offers the channel to the peer. If the remote endpoint seems closed, sends wait for the answer.
    void connect(bool seems_closed);
    /// Takes the peer's offer as this connection's incoming channel. False if it turns out that the peer has
    /// paired another channel with this connection, so that the offer needs a different one.
    [[nodiscard]] bool take_offer(std::uint32_t channel);
    /// Opens the incoming channel if the peer has paired one with ours.
    void look_for_partner();

    std::uint32_t index() const { return writer_.index(); }
    const std::shared_ptr<Peer>& peer() const { return peer_; }
    const LocalEndpoint* endpoint() const { return endpoint_; }
    bool joins(std::uint64_t local, std::uint64_t remote) const {
        return local_ == local && remote_.incarnation == remote;
    }
    bool is_open() const { return phase_ == Phase::open; }
    bool is_finished() const { return phase_ == Phase::finished; }
    bool has_handler() const { return handler_ != nullptr; }
    bool has_incoming_channel() const { return reader_.channel() != nullptr; }
    bool has_partner() const { return is_paired_ || has_incoming_channel(); }
    void add_to(LinkStatistics& statistics) const;
    /// Lets the peer reuse the incoming channel. No frame of it may be in use.
    void release_reader();

    /// Whether the peer's death would matter now, and it has sent nothing since the last call.
    bool needs_probe();

    void trim();

    // For Attach.

    void send_return(const Return& returned);
    /// As ChannelWriter::push_chunk(). confirm_control_slots() has to follow.
    bool push_chunk(std::uint64_t key, std::uint32_t first_unit, ConstBytes bytes) {
        return may_send_ && writer_.push_chunk(key, first_unit, bytes);
    }
    /// Tells the reader of any slots that have been written without a frame.
    void confirm_control_slots();

    // For the Poller.

    /// Does all that is due. False once both ends are done with it, so that it can be destroyed.
    bool service();

    bool has_input() const { return reader_.has_input(); }
    Position read_position() const { return reader_.position(); }

    /// Hands the next frame to the handler, if it is inline. There must be input. True if the handler took
    /// it: receive() or publish_position() then has to follow.
    [[gnu::always_inline]] bool try_receive_inline() {
        const std::size_t size = reader_.kind();
        if (size > inline_size) [[unlikely]]
            return false;
        const std::size_t taken = handler_->on_frames(reader_.take_inline(size));
        bytes_received_ += taken;
        if (taken == size) [[likely]]
            return true;
        put_back(taken);
        return false;
    }

    /// Hands up to `most` frames to the handler, and publishes the position.
    void receive(unsigned most) noexcept;

    void publish_position() const {
        if (reader_.publish()) [[unlikely]]
            tell_progress();
    }

    /// Whether the handler waits for `handled` to move.
    bool is_waiting() const { return handled != awaited_position_; }

    /// Reports the reader's progress, if the handler waits for it and there is any. True if so.
    [[gnu::always_inline]] bool check_progress() {
        const Position awaited = awaited_position_;
        if (handled == awaited) return false;
        const Position position = writer_.channel().handled.load(std::memory_order_acquire);
        if (position != awaited) return position != handled && report_progress();
        handled = position;
        handler_->on_progress();
        return true;
    }

    /// Has the reader ring when it makes progress. False if that had been asked for already.
    bool ask_for_progress();
    /// Whether the reader may be told to rely on polling.
    bool may_be_watched() const {
        return is_open() && is_established_ && has_incoming_channel() && !reader_.is_paused();
    }
    void set_attention(Attention attention);
    bool writer_has_doorbell() const;

private:
    enum class Phase : std::uint8_t {
        open,
        closing,   ///< It sends no more, and reads what is left.
        finished,  ///< The handler is gone. The peer may still be reading our channel.
    };

    // Sending and receiving, in connection.cpp.
    // Those that the fast paths call are noexcept, or they could not be tail calls.
    bool send_any(const Frame& frame) noexcept;
    bool finish_send(const Frame& frame);
    bool confirm_send() noexcept;
    bool await_position() noexcept;
    bool refuse_send();
    bool report_progress() noexcept;
    void receive_rest(std::size_t kind);
    void receive_chunk();
    void put_back(std::size_t taken) noexcept;
    void push_back_on_peer();
    void check_for_pushback();
    void tell_progress() const noexcept;
    void ring_writer() const;

    // Opening and closing, in lifecycle.cpp.
    void open_reader(std::uint32_t channel);
    bool has_unanswered_predecessor() const;
    void greet();
    bool find_handler();
    void deliver();
    Status peer_cause() const;
    void close(Status cause, Status told);
    void mark_reader(Attention attention);
    void fail_as_corrupt();
    bool is_drained();
    void finish();
    bool linger();
    void check_for_starved_peer();

    // Falling back to the network, in fallback.cpp.
    void look_for_agreement();
    void service_tentative();
    void withdraw_if_starved();
    void on_hello_failed(HelloResult result);
    void withdraw(std::string_view cause);
    void log_fallback(std::string_view cause);

    ChannelWriter writer_;
    ChannelReader reader_;
    ConnectionHandler* handler_ = nullptr;
    Poller& poller_;
    Services& services_;
    Position awaited_position_ = 0;  ///< Equal to `handled` if nothing is awaited.
    std::uint64_t bytes_received_ = 0;

    LocalEndpoint* endpoint_;  ///< Null once finished.
    std::shared_ptr<Peer> peer_;
    std::uint64_t local_;
    Address remote_;
    std::uint32_t incoming_index_ = 0;

    Phase phase_ = Phase::open;
    Status cause_ = Status::ok;  ///< Reported to the handler.
    Status told_ = Status::ok;   ///< Reported to the peer.
    Time closed_at_{};
    Time next_starvation_check_ = never;
    bool is_tentative_;  ///< It may yet fall back, so it neither sends nor receives.
    bool has_withdrawn_ = false;
    bool is_aborted_ = false;
    bool is_offered_ = false;  ///< The peer has been sent a request for our channel.
    bool is_paired_ = false;
    bool needs_answer_ = false;
    bool may_send_ = false;
    bool is_established_ = false;
    bool was_refused_ = false;
    bool is_corrupt_ = false;
    bool is_reader_done_ = false;
    std::size_t frame_offset_ = 0;  ///< How much of the next frame the handler has taken.
    std::uint32_t pushbacks_seen_ = 0;
    Position position_at_probe_ = 0;
    Backoff backoff_;
    Birthplace birthplace_;
};

}  // namespace braid::driver::shm
