#include "datapath/message/copier.hpp"

#include <algorithm>

namespace braid::message {
namespace {

using namespace std::chrono_literals;
using driver::Access;
using driver::RdmaRail;

/// With several rails, each takes the next piece when one of its own ends, so the faster does more.
constexpr std::uint64_t least_stripe = 128 << 10;
constexpr std::uint64_t largest_stripe = 512 << 10;
constexpr int pieces_per_lane = 4;
/// A list of ranges costs a call and a doorbell, so it may be larger than a stripe.
constexpr std::uint64_t largest_list = 2 << 20;
/// Where each range of a batch is a piece, it takes more of them to keep a link busy.
constexpr int ranges_per_lane = 32;
/// A link that other endpoints have filled gives no signal when it has room again.
constexpr Duration retry_interval = 100us;

bool is_under_way(RdmaState& state) {
    return std::ranges::any_of(state.lanes(), [](const RdmaState::Lane& lane) { return lane.pieces > 0; });
}

std::uint64_t piece_size(RdmaState& state) {
    std::uint64_t size = state.op.length;
    if (state.lane_count > 1) size = std::clamp(size / state.lane_count + 1, least_stripe, largest_stripe);
    for (const RdmaState::Lane& lane : state.lanes())
        size = std::min(size, lane.rail.rdma->rdma_traits().max_size);
    return size;
}

std::span<const Range> without_leading_empty(std::span<const Range> ranges) {
    return {std::ranges::find_if(ranges, &Range::length), ranges.end()};
}

bool is_all_cut(const RdmaState& state) {
    return state.op.is_batch() ? state.ranges.empty() : state.next_offset == state.op.length;
}

/// Gives the piece the next ranges of a batch, or a part of one that is large. Empty ones are passed over.
void cut_ranges(RdmaState& state, RdmaState::Piece& piece) {
    std::size_t most_ranges = state.ranges.size();
    for (const RdmaState::Lane& lane : state.lanes())
        most_ranges = std::min<std::size_t>(most_ranges, lane.rail.rdma->rdma_traits().max_ranges);
    const std::uint64_t largest_range = piece_size(state);
    const std::uint64_t enough = std::clamp(state.op.length / state.lane_count, least_stripe, largest_list);

    const std::uint64_t left = state.ranges.front().length - state.next_offset;
    piece.offset = state.next_offset;
    piece.size = std::min(left, largest_range);
    state.next_offset = piece.size < left ? piece.offset + piece.size : 0;
    std::size_t count = 1;
    for (const Range& range :
         state.ranges.subspan(1, piece.size == state.ranges[0].length ? most_ranges - 1 : 0)) {
        if (piece.size >= enough || range.length == 0 || range.length > largest_range) break;
        piece.size += range.length;
        ++count;
    }
    piece.ranges = state.ranges.first(count);
    if (state.next_offset == 0) state.ranges = without_leading_empty(state.ranges.subspan(count));
}

void give_up_on(RdmaState& state, RdmaState::Lane& lane) {
    lane.has_failed = true;
    state.failed |= std::ranges::all_of(state.lanes(), &RdmaState::Lane::has_failed);
}

}  // namespace

void RdmaState::Piece::on_rdma_result(bool succeeded) noexcept {
    state.copier.on_result(*this, succeeded);
}

void RdmaState::on_revoked() {
    copier.on_revoked(*this);
}

Copier::Copier(const memory::Handles& handles, const memory::DeviceBuffers& devices, BatchClock& clock,
               Timers& timers, Listener& listener)
    : handles_(handles), devices_(devices), clock_(clock), timers_(timers), listener_(listener) {
    if (!timers.enroll()) throw std::bad_alloc();
}

bool Copier::may_touch(const Op& op) const {
    if (!op.parts.is_on_device()) return true;
    return !op.parts.is_list() && devices_.allows_rdma(*op.parts.memory(), *op.peer->connection);
}

bool Copier::is_worth_rdma(const Op& op) const {
    std::uint64_t limit = threshold(*op.peer->connection);
    // Staging costs more than the copies of host memory that a link's threshold reckons with.
    if (op.parts.is_on_device()) limit = std::min<std::uint64_t>(limit, max_eager_size);
    return op.length > limit && op.parts.is_contiguous(op.length);
}

bool Copier::is_worth_copying(const Op& op) const {
    if (!op.is_one_sided) return is_worth_rdma(op);
    return op.peer->is_on_network || op.length >= handles_.thresholds().attach.value_or(0);
}

RdmaState* Copier::state_of(Op& op) {
    if (op.rdma == nullptr) op.rdma = states_.create(*this, op);
    return op.rdma;
}

void Copier::release_if_idle(RdmaState& state) {
    if (!state.is_closed() || state.copying) return;
    state.op.rdma = nullptr;
    states_.destroy(state);
}

EncodedWindow Copier::expose(Op& op, Access access) {
    RdmaState* state = is_worth_rdma(op) && may_touch(op) ? state_of(op) : nullptr;
    if (state == nullptr) return {};
    driver::Connection& connection = *op.peer->connection;
    if (state->is_closed()) {
        const Bytes bytes = op.parts.run_at(0).first(op.length);
        if (connection.registers_memory && op.parts.memory() == nullptr)
            op.parts.use(handles_.for_rdma(bytes));
        state->open(connection, {bytes, op.parts.memory()}, access);
    }
    const EncodedWindow encoded = state->encode();
    release_if_idle(*state);
    return encoded;
}

void Copier::revoke(Op& op, driver::Revocation why) {
    if (op.rdma == nullptr) return;
    op.rdma->revoke(why);
    release_if_idle(*op.rdma);
}

void Copier::on_revoked(RdmaState& state) {
    Op& op = state.op;
    release_if_idle(state);
    listener_.on_revoked(op);
}

bool Copier::start(Op& op, Access direction, ConstBytes window, std::uint64_t offset,
                   std::optional<ImmediateData> immediate) {
    wire::Reader reader(window);
    const auto head = reader.get<wire::WindowHead>();
    const bool is_usable =
        reader.ok() && head.kind <= MemoryKind::device && is_worth_copying(op) && may_touch(op);
    RdmaState* state = is_usable ? state_of(op) : nullptr;
    if (state == nullptr) return false;

    state->direction = direction;
    state->remote_address = head.address + offset;
    state->next_offset = 0;
    state->ranges = without_leading_empty(op.batch.ranges);
    state->immediate = immediate ? std::optional(immediate->data) : std::nullopt;
    choose_lanes(*state, reader, immediate);
    state->failed = state->lane_count == 0 || !prepare_buffer(*state);
    state->copying = true;
    post_pieces(*state);
    if (!state->failed || is_under_way(*state)) return true;
    end_copy(*state);
    return false;
}

void Copier::choose_lanes(RdmaState& state, wire::Reader keys,
                          const std::optional<ImmediateData>& immediate) {
    std::array<RdmaRail, driver::max_links> space;
    const std::span<RdmaRail> rails = state.op.peer->connection->rdma_rails(space);
    state.lane_count = 0;
    while (keys.remaining() >= sizeof(wire::WindowKey) && state.lane_count < state.all_lanes.size()) {
        const auto key = keys.get<wire::WindowKey>();
        const auto rail = std::ranges::find(rails, key.link_name, &RdmaRail::remote_name);
        if (rail == rails.end() || !can(*rail, state.direction, state.op.parts.is_on_device())) continue;
        if (immediate && immediate->link_name != key.link_name) continue;
        state.all_lanes[state.lane_count++] = {*rail, key.key};
    }
    if (state.lane_count > 1)
        std::ranges::rotate(state.lanes(), state.lanes().begin() + turn_++ % state.lane_count);
}

/// Gives a NIC registered memory to copy from or to. False if that fails, or an immediate would need several
/// pieces.
bool Copier::prepare_buffer(RdmaState& state) {
    Op& op = state.op;
    const bool is_contiguous = op.parts.is_contiguous(op.length);
    if (state.immediate && (!is_contiguous || op.length > piece_size(state))) return false;
    if (!op.peer->connection->registers_memory || op.parts.memory() != nullptr) return true;

    if (op.is_batch()) {
        op.parts.use(handles_.for_rdma(op.parts.run_at(0)));
        return true;
    }
    const Bytes first_run = op.parts.run_at(0).first(is_contiguous ? op.length : 0);
    if (op.length > memory::BounceBuffers::size) {
        if (is_contiguous) op.parts.use(handles_.for_rdma(first_run));
        return true;
    }
    if (is_contiguous) op.parts.use({handles_.pinned(first_run)});
    if (op.parts.memory() != nullptr) return true;
    state.bounce = bounce_buffers_.take();
    if (state.bounce.bytes.empty()) return false;
    if (state.direction == Access::write) op.parts.gather(state.bounce.bytes.first(op.length));
    return true;
}

void Copier::post_pieces(RdmaState& state) {
    const auto is_all_posted = [&] { return is_all_cut(state) && state.unposted.empty(); };
    bool has_changed = true;
    while (std::exchange(has_changed, false) && !is_all_posted()) {
        for (Lane& lane : state.lanes()) has_changed |= post_piece(state, lane);
    }
    if (state.failed || is_all_posted() || is_under_way(state)) return;
    waiting_.push_back(state);
    timers_.fire_by(*this, clock_.now() + retry_interval);
}

/// False if there is nothing to post, or no room.
bool Copier::post_piece(RdmaState& state, Lane& lane) {
    const bool has_small_pieces = state.op.is_batch() && lane.rail.rdma->rdma_traits().max_ranges == 1;
    const int most_pieces = has_small_pieces ? ranges_per_lane : pieces_per_lane;
    if (state.failed || lane.has_failed || lane.pieces == most_pieces) return false;
    Piece* piece = next_piece(state);
    if (piece == nullptr) return false;
    piece->lane = &lane;
    const Status status = post(*piece);
    if (status == Status::ok) {
        ++lane.pieces;
        return true;
    }
    state.unposted.push_front(*piece);
    if (status != Status::again) give_up_on(state, lane);
    return status != Status::again;
}

Copier::Piece* Copier::next_piece(RdmaState& state) {
    if (Piece* piece = state.unposted.pop_front()) return piece;
    const Op& op = state.op;
    if (is_all_cut(state)) return nullptr;
    Piece* piece = pieces_.create(state);
    state.failed = piece == nullptr;
    if (piece == nullptr) return nullptr;
    if (op.is_batch()) {
        cut_ranges(state, *piece);
        return piece;
    }
    const std::uint64_t left = op.length - state.next_offset;
    const std::uint64_t run = state.bounce.bytes.empty() ? op.parts.run_at(state.next_offset).size() : left;
    piece->offset = state.next_offset;
    piece->size = std::min({left, run, piece_size(state)});
    state.next_offset += piece->size;
    return piece;
}

Status Copier::post(Piece& piece) {
    const RdmaState& state = piece.state;
    const Op& op = state.op;
    const RdmaRail& rail = piece.lane->rail;
    if (piece.ranges.size() > 1) {
        return rail.rdma->copy_ranges(rail.route, state.direction, {op.parts.run_at(0), op.parts.memory()},
                                      {piece.lane->key, state.remote_address}, piece.ranges, piece.cookie());
    }

    const Range start = op.is_batch() ? piece.ranges.front() : Range{};
    driver::LocalBuffer local = state.bounce;
    memory::Handles::Found of_part;  // The link's lease outlasts it.
    if (local.bytes.empty()) {
        local = {op.parts.run_at(start.local + piece.offset), op.parts.memory()};
        if (!op.is_batch() && !op.parts.is_contiguous(op.length) && op.peer->connection->registers_memory) {
            of_part = handles_.lasting(local.bytes);
            local.memory = of_part.handle;
        }
    } else {
        local.bytes = local.bytes.subspan(piece.offset);
    }
    local.bytes = local.bytes.first(piece.size);

    const driver::RemoteSpot remote{piece.lane->key, state.remote_address + start.remote + piece.offset};
    if (state.direction == Access::read) return rail.rdma->read(rail.route, local, remote, piece.cookie());
    if (!state.immediate) return rail.rdma->write(rail.route, local, remote, piece.cookie());
    return rail.rdma->write_with_immediate(rail.route, local, remote, *state.immediate, piece.cookie());
}

void Copier::stop(Op& op) {
    if (op.rdma == nullptr || !op.rdma->copying) return;
    RdmaState& state = *op.rdma;
    state.failed = true;
    unlink<Queued>(state);
    if (!is_under_way(state)) end_copy(state);
}

void Copier::on_result(Piece& piece, bool succeeded) {
    RdmaState& state = piece.state;
    Lane& lane = *piece.lane;
    --lane.pieces;
    if (succeeded) {
        lane.bytes += piece.size;
        pieces_.destroy(piece);
    } else {
        if (state.op.status == Status::ok) state.op.peer->connection->suspect(lane.rail);
        state.unposted.push_back(piece);
        give_up_on(state, lane);
        // A write that has failed may still reach the peer's memory. If its window is an operation's, the
        // bytes go as segments, which tell the peer to revoke that. An immediate must not be sent twice.
        const bool is_into_operation = state.direction == Access::write && !state.op.is_one_sided;
        if (is_into_operation || state.immediate.has_value()) state.failed = true;
    }
    post_pieces(state);
    conclude(state);
    if (!waiting_.empty()) on_timer(clock_.now());
}

// A copy that is refused again goes to the back and ends the round: the rest would likely be refused too.
void Copier::on_timer(Time /*now*/) noexcept {
    while (RdmaState* state = waiting_.pop_front()) {
        post_pieces(*state);
        if (linked<Queued>(*state)) break;
        conclude(*state);
    }
}

void Copier::conclude(RdmaState& state) {
    if (is_under_way(state) || linked<Queued>(state)) return;
    Op& op = state.op;
    const Access direction = state.direction;
    const bool succeeded = !state.failed;
    for (const Lane& lane : succeeded ? state.lanes() : std::span<Lane>()) {
        LinkStatistics& statistics = *lane.rail.statistics;
        (direction == Access::read ? statistics.rdma_bytes_read : statistics.rdma_bytes_written) +=
            lane.bytes;
    }
    if (succeeded && direction == Access::read && !state.bounce.bytes.empty()) {
        op.parts.scatter(0, state.bounce.bytes.first(op.length));
    }
    end_copy(state);
    listener_.on_copied(op, direction, succeeded);
}

void Copier::end_copy(RdmaState& state) {
    while (Piece* piece = state.unposted.pop_front()) pieces_.destroy(*piece);
    if (!state.bounce.bytes.empty()) bounce_buffers_.give_back(std::exchange(state.bounce, {}));
    state.copying = false;
    release_if_idle(state);
}

}  // namespace braid::message
