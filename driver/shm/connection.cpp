// How a connection sends and receives. How it opens and closes is in lifecycle.cpp.
#include "driver/shm/connection.hpp"

#include "driver/log.hpp"
#include "driver/shm/attach.hpp"
#include "driver/shm/poller.hpp"

namespace braid::driver::shm {
namespace {

// A poll leaves a channel after this many bytes, so that other channels get their turn.
constexpr std::size_t bytes_per_poll = 64 << 10;
// `handled` is brought up to date long before it could seem to be ahead of `sent`.
constexpr Position max_lag = 1 << 24;

}  // namespace

bool ShmConnection::send(const Frame& frame) noexcept {
    if (!writer_.try_push(frame)) [[unlikely]]
        return send_any(frame);
    return finish_send(frame);
}

[[gnu::noinline]] bool ShmConnection::send_any(const Frame& frame) noexcept {
    if (!may_send_) return refuse_send();
    const bool is_taken = writer_.push(frame);
    if (services_.pools.needs_trim()) services_.events.request_lazy_poll();
    if (sent - handled > max_lag) poller_.schedule(*this);
    if (!is_taken) {
        // push() may have written a jump. The reader must pass it before the previous cell or ring is free.
        confirm_control_slots();
        return refuse_send();
    }
    return finish_send(frame);
}

[[gnu::always_inline]] inline bool ShmConnection::finish_send(const Frame& frame) {
    const Position position = writer_.position();
    sent = position;
    const bool is_streaming = poller_.reply_slot != nullptr;
    if (is_streaming) writer_.prefetch_ahead();
    poller_.reply_slot = writer_.next_slot();

    const bool is_tracked = (frame.flags & Frame::track_handled) != 0;
    if (is_tracked) awaited_position_ = position;
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No real fence: see store_delay in poller.hpp.
    if (writer_.channel().attention.load(std::memory_order_relaxed) != Attention::watched) [[unlikely]]
        return confirm_send();
    acknowledged = position;
    if (is_tracked && !is_listed_as_waiting) [[unlikely]]
        return await_position();
    return true;
}

// For a reader that does not poll the channel. Returns true, for a tail call.
[[gnu::noinline]] bool ShmConnection::confirm_send() noexcept {
    // A reader that closes or first opens the channel sets its mark and then reads. With the fence, either it
    // finds the slot, or this end finds the mark.
    full_fence();
    const Channel& channel = writer_.channel();
    if (peer_cause() != Status::ok) {
        may_send_ = false;
        writer_.pause();
        poller_.schedule(*this);
        return true;
    }
    if (channel.attention.load() != Attention::unmet) {
        if (!peer_->segment) services_.peers.listener().read_all();
        services_.peers.ring(*peer_, channel.doorbell_bit.load(std::memory_order_relaxed) % connection_bits);
    }
    if (!peer_->is_gone()) acknowledged = sent;
    return !is_waiting() || await_position();
}

// Returns true, for a tail call.
[[gnu::noinline]] bool ShmConnection::await_position() noexcept {
    poller_.add_waiting(*this);
    return true;
}

bool ShmConnection::refuse_send() {
    if (!is_open()) return false;
    was_refused_ = true;
    if (writer_.is_corrupt()) {
        poller_.schedule(*this);
    } else if (may_send_ && handled != sent) {
        awaited_position_ = sent;
        await_position();
    } else if (may_send_ && !braid::linked<Delayed>(*this)) {
        poller_.schedule_at(*this, backoff_.fail());  // Other connections have all the memory.
    }
    return false;
}

// Any slot advances `sent`, `acknowledged` and `handled` as a frame does.
void ShmConnection::confirm_control_slots() {
    if (std::exchange(sent, writer_.position()) != writer_.position()) confirm_send();
}

void ShmConnection::send_return(const Return& returned) {
    if (may_send_) writer_.push(returned);
    confirm_control_slots();
}

void ShmConnection::trim() {
    if (writer_.trim(may_send_)) confirm_control_slots();
}

[[gnu::noinline]] bool ShmConnection::report_progress() noexcept {
    const Position position = writer_.channel().handled.load(std::memory_order_acquire);
    if (position - handled > sent - handled) {
        fail_as_corrupt();
        return true;
    }
    if (position == handled && has_reached(acknowledged, position)) return false;
    if (position - handled > awaited_position_ - handled) awaited_position_ = position;
    handled = position;
    if (!has_reached(acknowledged, position)) acknowledged = position;
    was_refused_ = false;
    handler_->on_progress();
    return true;
}

bool ShmConnection::ask_for_progress() {
    return writer_.channel().wants_progress.exchange(1) == 0;
}

[[gnu::noinline]] void ShmConnection::receive(unsigned most) noexcept {
    const std::uint64_t bytes_limit = bytes_received_ + bytes_per_poll;
    std::size_t chunks_left = bytes_per_poll / (units_per_buffer * copy_unit);
    for (; most != 0 && has_input(); --most) {
        const std::size_t kind = reader_.kind();
        if (kind <= inline_size && frame_offset_ == 0) [[likely]] {
            try_receive_inline();
        } else if (kind == static_cast<std::size_t>(SlotKind::jump)) {
            if (!reader_.jump()) fail_as_corrupt();
        } else if (kind == static_cast<std::size_t>(SlotKind::returned)) {
            services_.attach.help(peer_, index(), reader_.take_return());
        } else if (kind == static_cast<std::size_t>(SlotKind::chunk)) {
            receive_chunk();
            if (--chunks_left == 0) break;
        } else {
            receive_rest(kind);
            if (bytes_received_ >= bytes_limit) break;
        }
    }
    publish_position();
}

// A buffered frame, or what is left of one that the handler took in part.
void ShmConnection::receive_rest(std::size_t kind) {
    const std::optional<ConstBytes> frame = reader_.frame(kind);
    if (!frame || frame_offset_ > frame->size()) return fail_as_corrupt();
    const ConstBytes rest = frame->subspan(frame_offset_);
    reader_.advance();
    const std::size_t taken = handler_->on_frames(rest);
    bytes_received_ += taken;
    if (taken != rest.size()) return put_back(taken);
    frame_offset_ = 0;
    publish_position();  // At once, so that the writer copies in while this end copies out.
}

[[gnu::noinline]] void ShmConnection::receive_chunk() {
    const BufferedChunk chunk = reader_.take_chunk();
    const ConstBytes bytes = reader_.bytes_of(chunk);
    if (bytes.empty()) return fail_as_corrupt();
    services_.attach.take(index(), chunk, bytes);
    publish_position();
}

[[gnu::noinline]] void ShmConnection::put_back(std::size_t taken) noexcept {
    reader_.retreat();
    frame_offset_ += taken;
    if (!is_finished()) push_back_on_peer();
}

void ShmConnection::push_back_on_peer() {
    if (!std::exchange(endpoint_->has_warned, true)) {
        logf(LogLevel::warn, "shm: cannot take the messages of {} yet, so it has to wait; free some memory",
             remote_);
    }
    reader_.channel()->pushbacks.fetch_add(1);
    ring_writer();
    poller_.schedule_at(*this, backoff_.fail());
}

void ShmConnection::check_for_pushback() {
    const std::uint32_t pushbacks = writer_.channel().pushbacks.load();
    if (std::exchange(pushbacks_seen_, pushbacks) != pushbacks) pushed_back = true;
}

[[gnu::noinline]] void ShmConnection::tell_progress() const noexcept {
    if (reader_.channel()->wants_progress.exchange(0) != 0) ring_writer();
}

void ShmConnection::ring_writer() const {
    services_.peers.ring(*peer_, incoming_index_ % connection_bits);
}

void ShmConnection::set_attention(Attention attention) {
    if (is_open()) reader_.channel()->attention.store(attention);
}

bool ShmConnection::writer_has_doorbell() const {
    return reader_.channel()->has_doorbell.load() != 0;
}

std::span<RdmaRail> ShmConnection::rdma_rails(std::span<RdmaRail> space) noexcept {
    if (space.empty() || !is_open() || is_tentative_) return {};
    space[0] = {.rdma = &services_.attach, .route = index(), .statistics = &endpoint_->statistics};
    return space.first(1);
}

void ShmConnection::describe(PeerStatistics& statistics) const {
    statistics.packets_sent = static_cast<std::uint32_t>(writer_.frames_written());
    statistics.packets_received = static_cast<std::uint32_t>(reader_.frames_read());
    statistics.rails.push_back({.device = "shm", .mtu = max_frame, .paths = 1});
}

void ShmConnection::add_to(LinkStatistics& statistics) const {
    statistics.packets_sent += writer_.frames_written();
    statistics.bytes_sent += writer_.bytes_written();
    statistics.packets_received += reader_.frames_read();
    statistics.bytes_received += bytes_received_;
}

}  // namespace braid::driver::shm
