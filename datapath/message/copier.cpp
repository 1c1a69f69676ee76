#include "datapath/message/copier.hpp"

#include <algorithm>

namespace braid::message {
namespace {

using namespace std::chrono_literals;
using driver::Access;
using driver::RdmaRail;
using Lane = RdmaState::Lane;

/// With several rails, each takes the next piece when one of its own ends, so the faster does more.
constexpr std::uint64_t stripe_size = 512 << 10;
constexpr int copies_per_lane = 4;

/// A link that other endpoints have filled gives no signal when it has room again.
constexpr Duration retry_interval = 100us;

bool has_copies(RdmaState& state) {
    return std::ranges::any_of(state.lanes(), [](const Lane& lane) { return lane.copies > 0; });
}

bool is_worth_rdma(const Op& op) {
    return op.length > op.peer->connection->rdma_threshold && op.parts.run_at(0).size() >= op.length;
}

bool can(const RdmaRail& rail, Access access) {
    const driver::RdmaTraits& traits = rail.rdma->rdma_traits();
    return access == Access::read ? traits.can_read : traits.can_write;
}

}  // namespace

void Lane::on_rdma_result(bool succeeded) noexcept {
    state->copier.on_result(*this, succeeded);
}

Copier::Copier(BatchClock& clock, Timers& timers, Listener& listener)
    : clock_(clock), timers_(timers), listener_(listener) {
    if (!timers.enroll()) throw std::bad_alloc();
}

RdmaState* Copier::state_of(Op& op) {
    if (op.rdma == nullptr) op.rdma = states_.create(*this, op);
    return op.rdma;
}

void Copier::release_if_idle(RdmaState& state) {
    if (state.exposed_count > 0 || state.revokes > 0 || state.copying) return;
    state.op.rdma = nullptr;
    states_.destroy(state);
}

EncodedWindow Copier::expose(Op& op, Access access) {
    EncodedWindow encoded;
    RdmaState* state = is_worth_rdma(op) ? state_of(op) : nullptr;
    if (state == nullptr) return encoded;

    const driver::LocalBuffer buffer{op.parts.run_at(0).first(op.length), op.parts.memory()};
    std::array<RdmaRail, driver::max_links> space;
    const bool is_first_call = state->exposed_count == 0 && state->revokes == 0;
    for (const RdmaRail& rail :
         is_first_call ? op.peer->connection->rdma_rails(space) : std::span<RdmaRail>()) {
        const auto window = can(rail, access) ? rail.rdma->expose(rail.route, buffer, access) : std::nullopt;
        if (!window) continue;
        Lane& lane = state->exposed_lanes[state->exposed_count++];
        lane.state = state;
        lane.rail = rail;
        lane.window = *window;
        lane.is_exposed = true;
    }

    wire::Writer writer(encoded.storage);
    writer.put<wire::WindowHead>({buffer.memory != nullptr ? buffer.memory->kind() : driver::MemoryKind::host,
                                  reinterpret_cast<std::uintptr_t>(buffer.bytes.data())});
    for (const Lane& lane : state->exposed())
        writer.put<wire::WindowKey>({lane.rail.local_name, lane.window.key});
    encoded.size = state->exposed_count > 0 ? writer.written().size() : 0;
    release_if_idle(*state);
    return encoded;
}

void Copier::revoke(Op& op, driver::Revocation why) {
    if (op.rdma == nullptr) return;
    RdmaState& state = *op.rdma;
    for (Lane& lane : state.exposed()) {
        if (!lane.rail.rdma->revoke(lane.window, why, lane.cookie())) ++state.revokes;
    }
    state.exposed_count = 0;
    release_if_idle(state);
}

bool Copier::start(Op& op, Access direction, ConstBytes window) {
    wire::Reader reader(window);
    const auto head = reader.get<wire::WindowHead>();
    const bool is_usable = reader.ok() && head.kind == driver::MemoryKind::host && is_worth_rdma(op);
    RdmaState* state = is_usable ? state_of(op) : nullptr;
    if (state == nullptr) return false;

    std::array<RdmaRail, driver::max_links> space;
    const std::span<RdmaRail> rails = op.peer->connection->rdma_rails(space);
    state->lane_count = 0;
    while (reader.remaining() >= sizeof(wire::WindowKey) && state->lane_count < state->copy_lanes.size()) {
        const auto key = reader.get<wire::WindowKey>();
        const auto rail = std::ranges::find(rails, key.link_name, &RdmaRail::remote_name);
        if (rail == rails.end() || !can(*rail, direction)) continue;
        Lane& lane = state->copy_lanes[state->lane_count++];
        lane.state = state;
        lane.rail = *rail;
        lane.window.key = key.key;
        lane.bytes = 0;
    }
    state->remote_address = head.address;
    state->direction = direction;
    state->next_offset = 0;
    state->failed = state->lane_count == 0;
    post_pieces(*state);

    state->copying = !state->failed || has_copies(*state);
    const bool started = state->copying;
    release_if_idle(*state);
    return started;
}

void Copier::post_pieces(RdmaState& state) {
    bool posted = true;
    while (std::exchange(posted, false)) {
        for (Lane& lane : state.lanes()) posted |= post_piece(state, lane);
    }
    if (state.failed || state.next_offset == state.op.length || has_copies(state)) return;
    waiting_.push_back(state);
    timers_.fire_by(*this, clock_.now() + retry_interval);
}

bool Copier::post_piece(RdmaState& state, Lane& lane) {
    const Op& op = state.op;
    const std::uint64_t left = op.length - state.next_offset;
    if (state.failed || left == 0 || lane.copies == copies_per_lane) return false;

    driver::Rdma& rdma = *lane.rail.rdma;
    const std::uint64_t size =
        std::min({left, rdma.rdma_traits().max_size, state.lane_count > 1 ? stripe_size : left});
    const driver::LocalBuffer local{op.parts.run_at(state.next_offset).first(size), op.parts.memory()};
    const driver::RemoteSpot remote{lane.window.key, state.remote_address + state.next_offset};
    const Status status = state.direction == Access::read
                              ? rdma.read(lane.rail.route, local, remote, lane.cookie())
                              : rdma.write(lane.rail.route, local, remote, lane.cookie());
    if (status != Status::ok) {
        state.failed = status != Status::again;
        return false;
    }
    ++lane.copies;
    lane.bytes += size;
    state.next_offset += size;
    return true;
}

void Copier::stop(Op& op) {
    if (op.rdma == nullptr || !op.rdma->copying) return;
    RdmaState& state = *op.rdma;
    state.failed = true;
    unlink<Queued>(state);
    state.copying = has_copies(state);
    release_if_idle(state);
}

void Copier::on_result(Lane& lane, bool succeeded) {
    RdmaState& state = *lane.state;
    if (lane.is_exposed) {
        Op& op = state.op;
        --state.revokes;
        release_if_idle(state);
        return listener_.on_revoked(op);
    }
    --lane.copies;
    state.failed |= !succeeded;
    post_pieces(state);
    conclude(state);
    if (!waiting_.empty()) on_timer(clock_.now());
}

// One that is refused again goes to the back and ends the round: the rest would likely be refused too.
void Copier::on_timer(Time /*now*/) noexcept {
    while (RdmaState* state = waiting_.pop_front()) {
        post_pieces(*state);
        if (linked<Queued>(*state)) break;
        conclude(*state);
    }
}

void Copier::conclude(RdmaState& state) {
    if (has_copies(state) || linked<Queued>(state)) return;
    Op& op = state.op;
    const Access direction = state.direction;
    const bool succeeded = !state.failed;
    for (const Lane& lane : succeeded ? state.lanes() : std::span<Lane>()) {
        LinkStatistics& statistics = *lane.rail.statistics;
        (direction == Access::read ? statistics.rdma_bytes_read : statistics.rdma_bytes_written) +=
            lane.bytes;
    }
    state.copying = false;
    release_if_idle(state);
    listener_.on_copied(op, direction, succeeded);
}

}  // namespace braid::message
