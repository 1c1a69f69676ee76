#include "tests/sim/local_connection.hpp"

#include <algorithm>

#include "tests/sim/local_transport.hpp"

namespace braid::sim {
namespace {

/// Positions count frames, and start just short of their wrap.
constexpr driver::Position first_position = 0xffff'fff8;
constexpr std::size_t poll_batch = 32;

}  // namespace

LocalConnection::LocalConnection(LocalTransport& transport, driver::Route route,
                                 std::shared_ptr<LocalEndpoint> endpoint, const driver::Address& peer)
    : transport_(transport), route_(route), endpoint_(std::move(endpoint)), peer_(peer) {
    sent = acknowledged = handled = taken_ = visible_ = first_position;
    const FabricOptions& options = fabric().options();
    max_frame_size = room = options.mtu;
    if (options.rdma) rdma_threshold = options.rdma->threshold;
}

Fabric& LocalConnection::fabric() const {
    return transport_.fabric_;
}

bool LocalConnection::check_in_use() const {
    return check(!ended_ && handler_ != nullptr, "a local connection was used after its end");
}

bool LocalConnection::joins(const LocalEndpoint& endpoint, const driver::Address& peer) const {
    return belongs_to(endpoint) && peer_.incarnation == peer.incarnation;
}

void LocalConnection::pair_with(LocalConnection& other) {
    other_ = &other;
    other.other_ = this;
    peer_station_ = other.transport_.station();
    other.peer_station_ = transport_.station();
    other.peer_lives_ = true;
}

void LocalConnection::open(driver::ConnectionHandler& handler) {
    handler_ = &handler;
    if (!fabric().world().random().chance(fabric().faults.connect_refusal)) has_descriptor();
    transport_.wake();
}

void LocalConnection::fall_back_after(Duration delay) {
    falls_back_at_ = fabric().world().now() + delay;
}

bool LocalConnection::fall_back(const OutsideProcess& outside) {
    if (fabric().world().now() >= falls_back_at_) outside.call_in([&] { handler_->on_redirected(peer_); });
    if (!ended_) transport_.retry_soon();
    return ended_;
}

bool LocalConnection::has_descriptor() {
    if (has_descriptor_) return true;
    if (fabric().world().now() < transport_.owner_.descriptors_exhausted_until()) return false;
    has_descriptor_ = true;
    progress_due_ = std::exchange(refused_, false);
    if (other_ != nullptr && !std::exchange(other_->peer_lives_, true)) other_->transport_.wake();
    return true;
}

bool LocalConnection::send(const driver::Frame& frame) noexcept {
    const OutsideProcess outside;
    if (!check_in_use()) return false;
    check(frame.head_size <= frame.head.size() && frame.size() > 0 && frame.size() <= max_frame_size,
          "a frame of {} bytes does not fit the limit of {}", frame.size(), max_frame_size);
    World& world = fabric().world();
    const bool is_full = other_ != nullptr && other_->ring_.size() >= fabric().options().send_slots;
    if (aborted_ || !has_descriptor_ || is_full || falls_back_at_ != never) {
        flush();
        refused_ = true;
        return false;
    }
    if (world.random().chance(fabric().faults.send_refusal)) {
        progress_due_ = true;
        transport_.wake();
        return false;
    }

    ++sent;
    ++endpoint_->statistics.packets_sent;
    endpoint_->statistics.bytes_sent += frame.size();
    ++fabric().counts.packets;
    transport_.owner_.on_used();
    world.trace("  local: {} > {}, {} bytes, kind {:#x}", transport_.station(), peer_station_, frame.size(),
                std::to_integer<int>(frame.head[0]));
    if (other_ == nullptr) return true;

    Entry& entry = other_->ring_.emplace_back();
    entry.bytes.assign(frame.head.begin(), frame.head.begin() + frame.head_size);
    entry.bytes.insert(entry.bytes.end(), frame.body.begin(), frame.body.end());
    entry.is_tracked = (frame.flags & driver::Frame::track_handled) != 0;
    acknowledged = sent;
    holds_wake_up_ = true;
    if ((frame.flags & driver::Frame::more) == 0) {
        flush();
    } else {
        transport_.wake();
    }
    return true;
}

void LocalConnection::flush() noexcept {
    const OutsideProcess outside;
    if (check_in_use() && std::exchange(holds_wake_up_, false) && other_ != nullptr)
        other_->transport_.wake();
}

void LocalConnection::abort(Status cause) noexcept {
    const OutsideProcess outside;
    if (!check_in_use() || std::exchange(aborted_, true)) return;
    fabric().world().trace("  local: {} aborts with {}: {}", transport_.station(), peer_station_,
                           braid::describe(cause));
    leave(cause == Status::closed ? Status::peer_closed : Status::peer_reset);
    closing_ = cause;
    transport_.wake();
}

void LocalConnection::drop() noexcept {
    const OutsideProcess outside;
    check(!ended_, "a local connection was dropped after its end");
    if (!endpoint_->is_accepting || falls_back_at_ != never) {
        leave(Status::peer_closed);
        return end();
    }
    check(!established_, "an open endpoint dropped an established connection");
    // The peer may count frames as acknowledged, so they wait for accept().
    handler_ = nullptr;
    leave(Status::peer_reset);
    closing_ = Status::peer_reset;
    transport_.wake();
}

void LocalConnection::leave(Status cause_for_peer) {
    LocalConnection* other = std::exchange(other_, nullptr);
    if (other != nullptr) other->on_peer_end(cause_for_peer);
}

void LocalConnection::on_peer_end(Status cause) {
    other_ = nullptr;
    if (closing_ == Status::ok) closing_ = cause;
    transport_.wake();
}

void LocalConnection::on_process_died() {
    ring_.clear();
    leave(Status::peer_died);
}

void LocalConnection::end() {
    ended_ = true;
    handler_ = nullptr;
    ring_.clear();
    transport_.rdma_.cut_short(route_);
}

std::span<driver::RdmaRail> LocalConnection::rdma_rails(std::span<driver::RdmaRail> space) noexcept {
    if (!check_in_use() || !fabric().options().rdma || !established_) return {};
    constexpr auto name = static_cast<std::uint8_t>(16 * static_cast<int>(driver::Family::shm));
    space[0] = {&transport_.rdma_, route_, name, name, &endpoint_->statistics};
    return space.first(1);
}

void LocalConnection::describe(PeerStatistics& statistics) const {
    statistics.packets_sent = sent - first_position;
    statistics.packets_received = taken_ - first_position;
    statistics.rails.push_back({.device = "sim", .mtu = max_frame_size, .paths = 1});
}

// After each call of the handler, the connection may have ended.
bool LocalConnection::poll(const OutsideProcess& outside) {
    if (ended_) return false;
    if (falls_back_at_ != never && closing_ == Status::ok) return fall_back(outside);
    if (handler_ != nullptr) flush();
    if (awaits_accept() && ring_.empty() && closing_ != Status::ok) {
        end();
        return false;
    }
    const bool is_over = ring_.empty() && closing_ != Status::ok;
    if (!is_over && !has_descriptor()) {
        transport_.retry_soon();
        return false;
    }
    if (awaits_accept() && !accept(outside)) return false;

    bool busy = false;
    if (handler_ != nullptr && peer_lives_ && !std::exchange(established_, true)) {
        outside.call_in([&] { handler_->on_established(peer_); });
        busy = true;
    }
    if (handler_ != nullptr && (std::exchange(progress_due_, false) || handled != visible_)) {
        handled = visible_;
        outside.call_in([&] { handler_->on_progress(); });
        busy = true;
    }
    for (std::size_t calls = 0; handler_ != nullptr && !ring_.empty(); ++calls) {
        if (calls == poll_batch) transport_.wake();
        if (calls == poll_batch || !hand_over_frames(outside)) return busy;
        busy = true;
    }
    if (handler_ == nullptr || closing_ == Status::ok) return busy;

    driver::ConnectionHandler* handler = handler_;
    end();
    outside.call_in([&] { handler->on_closed(closing_); });
    return true;
}

bool LocalConnection::accept(const OutsideProcess& outside) {
    // One peer's connections are accepted in the order of their making.
    for (driver::Route route = 0; route < route_; ++route) {
        const LocalConnection& earlier = *transport_.connections_[route];
        if (earlier.awaits_accept() && earlier.joins(*endpoint_, peer_)) return false;
    }
    outside.call_in([&] { handler_ = endpoint_->acceptor.accept(peer_, *this); });
    if (handler_ == nullptr) push_back();
    return handler_ != nullptr;
}

/// Passes one to three frames to the handler. False if it did not take them all.
bool LocalConnection::hand_over_frames(const OutsideProcess& outside) {
    const std::size_t count = std::min(ring_.size(), fabric().world().random().pick<std::size_t>({1, 1, 3}));
    std::vector<std::byte> bytes;
    for (std::size_t i = 0; i < count; ++i)
        bytes.insert(bytes.end(), ring_[i].bytes.begin(), ring_[i].bytes.end());

    std::size_t left = 0;
    outside.call_in([&] { left = handler_->on_frames(bytes); });
    const bool took_all = left == bytes.size();
    std::ranges::fill(bytes, std::byte{0xdb});
    if (ended_) return true;

    while (!ring_.empty() && left >= ring_.front().bytes.size()) {
        left -= ring_.front().bytes.size();
        ++endpoint_->statistics.packets_received;
        endpoint_->statistics.bytes_received += ring_.front().bytes.size();
        ++taken_;
        if (other_ != nullptr) other_->on_taken(taken_, ring_.front().is_tracked);
        ring_.pop_front();
    }
    check(left == 0, "a handler took part of a frame");
    if (!took_all) push_back();
    return took_all;
}

// `handled` advances as late as the transport contract allows.
void LocalConnection::on_taken(driver::Position end, bool is_tracked) {
    if (!is_tracked && !refused_) return;
    visible_ = end;
    progress_due_ = true;
    refused_ = false;
    transport_.wake();
}

void LocalConnection::push_back() {
    if (other_ != nullptr) other_->pushed_back = true;
    transport_.retry_soon();
}

}  // namespace braid::sim
