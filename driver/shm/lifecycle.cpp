// How a connection opens and closes.
#include "driver/log.hpp"
#include "driver/shm/attach.hpp"
#include "driver/shm/poller.hpp"

namespace braid::driver::shm {
namespace {

using namespace std::chrono_literals;

// How long a closing end waits to see whether the peer takes a frame that was sent as it closed.
constexpr Duration last_frame_wait = 10ms;

Status checked_cause(Status cause) {
    const bool is_known =
        cause == Status::peer_closed || cause == Status::peer_reset || cause == Status::unreachable;
    return is_known ? cause : Status::protocol_error;
}

}  // namespace

ShmConnection::ShmConnection(Services& services, LocalEndpoint& endpoint, std::shared_ptr<Peer> peer,
                             const Address& remote)
    : writer_(services.pools, peer),
      poller_(services.poller),
      services_(services),
      endpoint_(&endpoint),
      peer_(std::move(peer)),
      local_(endpoint.address.incarnation),
      remote_(remote),
      is_tentative_(endpoint.address.home.family != Family::shm && remote.home.family != Family::shm &&
                    peer_->id != services.peers.own_id()) {
    max_frame_size = room = max_frame;
    rdma_threshold = attach_threshold;
    if (peer_->segment) writer_.channel().has_doorbell.store(1);
    peer_->connections.push_back(*this);
}

ShmConnection::~ShmConnection() {
    braid::unlink<Peer>(*this);
    poller_.remove(*this);
}

void ShmConnection::set_handler(ConnectionHandler& handler) {
    handler_ = &handler;
    poller_.schedule(*this);
}

void ShmConnection::connect(bool seems_closed) {
    needs_answer_ = seems_closed;
    if (local_ == remote_.incarnation && !peer_->is_gone()) {
        is_paired_ = true;
        open_reader(index());
    }
    greet();
}

bool ShmConnection::take_offer(std::uint32_t channel) {
    if (is_open() && peer_cause() == Status::ok && !has_unanswered_predecessor()) {
        std::atomic<ChannelState>& state = peer_->segment->channels[channel].state;
        ChannelState unpaired{.generation = state.load().generation};
        ChannelState paired = unpaired;
        paired.partner = index() + 1;
        is_paired_ = state.compare_exchange_strong(unpaired, paired);
    }
    if (!is_paired_) {
        // The peer's reason if it has one: it may have sent its last frames and exited.
        Status cause = peer_->segment->channels[channel].state.load().cause;
        cause = cause != Status::ok ? checked_cause(cause) : peer_cause();
        close(cause != Status::ok ? cause : Status::peer_reset, Status::peer_reset);
    }
    // close() looks for a partner, and may have opened the reader.
    if (!has_incoming_channel()) open_reader(channel);
    greet();
    return incoming_index_ == channel;
}

void ShmConnection::look_for_partner() {
    if (has_incoming_channel()) return;
    const std::uint32_t partner = writer_.channel().state.load().partner;
    if (partner == 0) return;
    if (partner > channel_count) return fail_as_corrupt();
    is_paired_ = true;
    if (peer_->segment) open_reader(partner - 1);
}

void ShmConnection::open_reader(std::uint32_t channel) {
    incoming_index_ = channel;
    reader_.resume();  // Or the pause below would do nothing.
    const bool is_sound = reader_.open(*peer_->segment, channel);
    if (is_finished() || is_corrupt_) reader_.pause();
    reader_.channel()->doorbell_bit.store(index() % connection_bits, std::memory_order_relaxed);
    mark_reader(is_open() ? Attention::doorbell : Attention::closed);
    if (!is_sound) fail_as_corrupt();
    poller_.add_reader(*this);
}

void ShmConnection::mark_reader(Attention attention) {
    Channel& channel = *reader_.channel();
    channel.refusal.store(told_, std::memory_order_relaxed);
    channel.attention.store(attention);
    full_fence();
    ring_writer();
}

// Whether an earlier connection of the two endpoints has left frames in an offer that the peer has not seen.
// If this connection were paired now, the peer could mistake that offer for this one's.
bool ShmConnection::has_unanswered_predecessor() const {
    for (const ShmConnection& other : peer_->connections) {
        if (&other == this) break;
        const Channel& channel = other.writer_.channel();
        const bool is_unanswered = other.is_offered_ && !other.is_paired_ &&
                                   channel.state.load().partner == 0 &&
                                   channel.attention.load() == Attention::unmet;
        if (other.joins(local_, remote_.incarnation) && is_unanswered && other.writer_.has_written())
            return true;
    }
    return false;
}

// Sends this connection's hello, if it still needs one. Frames may follow once the kernel holds it.
void ShmConnection::greet() {
    if (peer_->is_gone() || has_withdrawn_) return;
    PeerTable& peers = services_.peers;
    HelloResult result = HelloResult::sent;
    if (is_paired_) {
        if (!peer_->is_introduced) result = peers.send_hello(*peer_, {});
    } else if (is_open() && !is_offered_) {
        if (has_unanswered_predecessor()) return poller_.schedule_at(*this, backoff_.fail());
        result = peers.send_hello(*peer_,
                                  {endpoint_->address, remote_.incarnation, index(), writer_.generation()});
        is_offered_ = result == HelloResult::sent;
    }
    if (result != HelloResult::sent) return on_hello_failed(result);
    may_send_ = is_open() && !is_tentative_ && (is_paired_ || !needs_answer_) && peer_cause() == Status::ok;
    if (!may_send_) writer_.pause();
}

// Ok, or why the peer takes no more frames.
Status ShmConnection::peer_cause() const {
    if (has_incoming_channel() && !is_reader_done_) {
        const Status cause = reader_.channel()->state.load().cause;
        if (cause != Status::ok) return checked_cause(cause);
    }
    const Channel& channel = writer_.channel();
    if (channel.attention.load() >= Attention::closed) return checked_cause(channel.refusal.load());
    return peer_->end;
}

bool ShmConnection::service() {
    if (peer_->segment && writer_.channel().has_doorbell.load() == 0) writer_.channel().has_doorbell.store(1);
    look_for_partner();
    look_for_agreement();
    if (!may_send_) greet();
    if (is_finished()) return linger();

    check_for_pushback();
    if (writer_.is_corrupt()) fail_as_corrupt();
    if (const Status cause = peer_cause(); cause != Status::ok) {
        close(cause, cause == Status::protocol_error ? cause : Status::peer_reset);
    }
    if (is_tentative_) {
        service_tentative();
        return true;
    }
    if (handler_ == nullptr && !find_handler()) return true;

    // Each step may call the handler, which may drop the connection.
    if (has_partner() && !is_finished() && !std::exchange(is_established_, true))
        handler_->on_established(remote_);
    if (!is_finished()) deliver();
    if (!is_finished() && !is_corrupt_) report_progress();
    if (may_send_ && std::exchange(was_refused_, false)) handler_->on_progress();
    if (phase_ == Phase::closing && is_drained()) {
        // The last look at the reader's position comes after the reader's last frame.
        if (!is_corrupt_) report_progress();
        if (ConnectionHandler* handler = handler_) {
            finish();
            handler->on_closed(cause_);
        }
    }
    return true;
}

bool ShmConnection::find_handler() {
    const bool is_first = services_.connections.first_between(*peer_, local_, remote_.incarnation) == this;
    ConnectionHandler* handler = is_first ? endpoint_->acceptor.accept(remote_, *this) : nullptr;
    if (is_finished()) return false;
    if (handler != nullptr) handler_ = handler;
    if (handler_ != nullptr) return true;

    // An earlier connection that is only reading its last frames is no reason to push back.
    if (is_first || backoff_.is_longest()) {
        push_back_on_peer();
    } else {
        poller_.schedule_at(*this, backoff_.fail());
    }
    return false;
}

void ShmConnection::deliver() {
    if (!has_incoming_channel() || is_corrupt_) return;
    // After a push-back, the writer's ringing is no reason to try again early.
    if (reader_.is_paused() && backoff_.is_waiting()) return poller_.schedule_at(*this, backoff_.until());
    reader_.resume();
    if (!has_input()) {
        if (reader_.sees_garbage()) fail_as_corrupt();
        return;
    }
    const Position before = reader_.position();
    receive(Poller::frames_per_poll);
    if (reader_.position() != before && !reader_.is_paused()) backoff_.reset();
    if (has_input() || reader_.sees_garbage()) poller_.schedule(*this);
}

void ShmConnection::close(Status cause, Status told) {
    if (!is_open()) return;
    phase_ = Phase::closing;
    cause_ = cause;
    told_ = told;
    may_send_ = false;
    writer_.close(told);
    services_.attach.cut_short(index(), *peer_);
    poller_.schedule(*this);

    if (has_incoming_channel()) mark_reader(Attention::closed);
    closed_at_ = read_clock();  // After the mark, since store_delay counts from there.
    if (has_incoming_channel()) return;

    look_for_partner();
    const Channel& channel = writer_.channel();
    if (channel.attention.load() != Attention::unmet) {
        services_.peers.ring(*peer_, channel.doorbell_bit.load() % connection_bits);
    }
}

void ShmConnection::fail_as_corrupt() {
    if (std::exchange(is_corrupt_, true)) return;
    logf(LogLevel::error,
         "shm: the memory shared with {} holds garbage; look for a stray write in either process", remote_);
    ++services_.corrupt_channels;
    reader_.pause();
    awaited_position_ = handled;
    close(Status::protocol_error, Status::protocol_error);
    poller_.schedule(*this);
}

// Whether every frame that the peer may count as acknowledged has been delivered. If not, service() follows.
bool ShmConnection::is_drained() {
    if (is_corrupt_) return true;
    if (!has_incoming_channel() && (is_paired_ || !is_aborted_)) {
        // The peer's hello may still be queued, with frames behind it unless the connection is tentative.
        if (!services_.connections.take_requests() && !is_tentative_) {
            poller_.schedule_at(*this, backoff_.fail());
            return false;
        }
        look_for_partner();
        if (has_incoming_channel()) return false;
    }
    const bool has_writer_stopped =
        peer_->is_gone() || (has_incoming_channel() && reader_.channel()->state.load().cause != Status::ok);
    Time due = is_polled && !has_writer_stopped ? closed_at_ + store_delay : Time{};
    const bool may_peer_read_on = !peer_->is_gone() && writer_.channel().attention.load() != Attention::done;
    if (acknowledged != sent && may_peer_read_on) due = closed_at_ + last_frame_wait;
    if (read_clock() < due) {
        poller_.schedule_at(*this, due);
        return false;
    }
    if (has_input()) poller_.schedule(*this);
    return !has_input() && !reader_.is_paused();
}

void ShmConnection::finish() {
    phase_ = Phase::finished;
    handler_ = nullptr;
    awaited_position_ = handled;
    reader_.pause();
    add_to(std::exchange(endpoint_, nullptr)->statistics);
    poller_.schedule(*this);
    if (ShmConnection* next = services_.connections.first_between(*peer_, local_, remote_.incarnation)) {
        poller_.schedule(*next);
    }
}

// False once neither end needs the other's channel.
bool ShmConnection::linger() {
    release_reader();
    if (peer_->is_gone() || (!is_offered_ && !is_paired_)) return false;
    if (is_paired_ && !has_incoming_channel()) return true;
    return writer_.channel().attention.load() != Attention::done;
}

void ShmConnection::release_reader() {
    if (has_incoming_channel() && !std::exchange(is_reader_done_, true)) mark_reader(Attention::done);
}

void ShmConnection::abort(Status cause) noexcept {
    if (is_finished() || !birthplace_.is_here()) return;
    close(cause, cause == Status::closed ? Status::peer_closed : Status::peer_reset);
    cause_ = cause;
    is_aborted_ = true;
    poller_.schedule(*this);
}

void ShmConnection::drop() noexcept {
    if (is_finished() || !birthplace_.is_here()) return;
    const bool is_endpoint_closing = is_established_ || !endpoint_->is_accepting;
    close(Status::closed, is_endpoint_closing ? Status::peer_closed : Status::peer_reset);
    finish();
}

void ShmConnection::verify() noexcept {
    if (is_finished()) return;
    services_.peers.probe(*peer_);
    check_for_starved_peer();
    poller_.schedule(*this);
}

// A peer that cannot map our segment cannot count its push-backs there.
void ShmConnection::check_for_starved_peer() {
    const bool is_unmet = writer_.channel().attention.load() == Attention::unmet;
    if (is_unmet && !is_tentative_ && services_.peers.directory().seems_starved(peer_->id))
        pushed_back = true;
}

bool ShmConnection::needs_probe() {
    if (std::exchange(position_at_probe_, reader_.position()) != reader_.position()) return false;
    if (handler_ == nullptr || !is_open()) return true;
    check_for_starved_peer();
    return writer_.channel().handled.load() != sent || handler_->is_awaited();
}

}  // namespace braid::driver::shm
