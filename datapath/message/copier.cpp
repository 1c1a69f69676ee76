#include "datapath/message/copier.hpp"

namespace braid::message {
namespace {

using driver::Access;

/// With several rails, each takes the next piece when one of its own ends, so the faster does more.
constexpr std::uint64_t stripe_size = 512 << 10;
constexpr int copies_per_lane = 4;

/// A cookie is the state's index, then the lane or this.
constexpr std::uint64_t revoke_mark = 0xff;

std::uint64_t cookie_of(RdmaState& state, std::uint64_t lane) {
    return (std::uint64_t{Pool<RdmaState>::index_of(state)} + 1) << 8 | lane;
}

bool has_copies(const RdmaState& state) {
    return std::ranges::any_of(state.lanes, [](const RdmaState::Lane& lane) { return lane.copies > 0; });
}

}  // namespace

driver::Rdma* Copier::rdma_for(const Op& op, const srd::Rail& rail, Access access) const {
    driver::Rdma* rdma = ports_[rail.port].rdma;
    if (rdma == nullptr || rail.standby || (rail.is_down() && op.peer->sender.rails.size() > 1))
        return nullptr;
    const driver::RdmaTraits& traits = rdma->rdma_traits();
    const bool is_able = access == Access::read ? traits.can_read : traits.can_write;
    const bool is_worth_it = op.length > traits.threshold;
    return is_able && is_worth_it && op.parts.run_at(0).size() >= op.length ? rdma : nullptr;
}

RdmaState* Copier::state_of(Op& op) {
    if (op.rdma == nullptr) op.rdma = states_.create();
    if (op.rdma != nullptr) op.rdma->op = &op;
    return op.rdma;
}

void Copier::release_if_idle(RdmaState& state) {
    if (state.exposed_count > 0 || state.revokes > 0 || state.copying) return;
    state.op->rdma = nullptr;
    states_.destroy(state);
}

EncodedWindow Copier::expose(Op& op, Access access) {
    EncodedWindow encoded;
    wire::Writer writer(encoded.storage);
    for (const srd::Rail& rail : op.peer->sender.rails) {
        driver::Rdma* rdma = rdma_for(op, rail, access);
        RdmaState* state = rdma != nullptr ? state_of(op) : nullptr;
        if (state == nullptr || state->exposed_count == state->exposed.size()) continue;
        const Bytes buffer = op.parts.run_at(0).first(op.length);
        const auto window = rdma->expose(rail.route, buffer, access);
        if (!window) continue;

        if (state->exposed_count == 0)
            writer.put<std::uint64_t>(reinterpret_cast<std::uintptr_t>(buffer.data()));
        state->exposed[state->exposed_count++] = {.window = *window, .port = rail.port};
        writer.put<std::uint8_t>(ports_[rail.port].name);
        writer.put<std::uint64_t>(window->key);
    }
    if (op.rdma != nullptr) release_if_idle(*op.rdma);
    encoded.size = writer.written().size();
    return encoded;
}

void Copier::revoke(Op& op, driver::Revocation why) {
    if (op.rdma == nullptr) return;
    RdmaState& state = *op.rdma;
    for (const RdmaState::Lane& lane : std::span(state.exposed).first(state.exposed_count)) {
        if (!ports_[lane.port].rdma->revoke(lane.window, why, cookie_of(state, revoke_mark))) ++state.revokes;
    }
    state.exposed_count = 0;
    release_if_idle(state);
}

bool Copier::start(Op& op, Access direction, ConstBytes window) {
    RdmaState* state = window.empty() ? nullptr : state_of(op);
    if (state == nullptr) return false;
    wire::Reader reader(window);
    state->remote_address = reader.get<std::uint64_t>();
    state->lane_count = 0;
    while (reader.remaining() >= 9 && state->lane_count < state->lanes.size()) {
        const auto name = reader.get<std::uint8_t>();
        const auto key = reader.get<std::uint64_t>();
        const auto& rails = op.peer->sender.rails;
        const auto rail = std::ranges::find(rails, name, &srd::Rail::remote_name);
        if (rail == rails.end() || rdma_for(op, *rail, direction) == nullptr) continue;
        state->lanes[state->lane_count++] = {
            .window = {.key = key}, .route = rail->route, .port = rail->port};
    }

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
        for (std::size_t lane = 0; lane < state.lane_count; ++lane) posted |= post_piece(state, lane);
    }
    if (!state.failed && state.next_offset < state.op->length && !has_copies(state))
        waiting_.push_back(state);
}

bool Copier::post_piece(RdmaState& state, std::size_t lane_index) {
    RdmaState::Lane& lane = state.lanes[lane_index];
    const std::uint64_t left = state.op->length - state.next_offset;
    if (state.failed || left == 0 || lane.copies == copies_per_lane) return false;

    session::Port& port = ports_[lane.port];
    const std::uint64_t size =
        std::min({left, port.rdma->rdma_traits().max_size, state.lane_count > 1 ? stripe_size : left});
    const Bytes local = state.op->parts.run_at(state.next_offset).first(size);
    const driver::RemoteSpot remote{lane.window.key, state.remote_address + state.next_offset};
    const std::uint64_t cookie = cookie_of(state, lane_index);
    const Status status = state.direction == Access::read
                              ? port.rdma->read(lane.route, local, remote, cookie)
                              : port.rdma->write(lane.route, local, remote, cookie);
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

void Copier::on_result(const driver::RdmaResult& result) {
    RdmaState& state = *states_.at((result.cookie >> 8) - 1);
    const std::uint64_t lane = result.cookie & 0xff;
    if (lane == revoke_mark) {
        Op& op = *state.op;
        --state.revokes;
        release_if_idle(state);
        return listener_.on_revoked(op);
    }
    --state.lanes[lane].copies;
    state.failed |= !result.succeeded;
    post_pieces(state);
    conclude(state);
}

// One that is refused again goes to the back and ends the round: the rest would likely be refused too.
bool Copier::resume() {
    bool moved_on = false;
    while (RdmaState* state = waiting_.pop_front()) {
        post_pieces(*state);
        if (linked<Queued>(*state)) break;
        conclude(*state);
        moved_on = true;
    }
    return moved_on;
}

void Copier::conclude(RdmaState& state) {
    if (has_copies(state) || linked<Queued>(state)) return;
    Op& op = *state.op;
    const Access direction = state.direction;
    const bool succeeded = !state.failed;
    for (const RdmaState::Lane& lane : std::span(state.lanes).first(succeeded ? state.lane_count : 0)) {
        LinkStatistics& statistics = ports_[lane.port].statistics;
        (direction == Access::read ? statistics.rdma_bytes_read : statistics.rdma_bytes_written) +=
            lane.bytes;
    }
    state.copying = false;
    release_if_idle(state);
    listener_.on_copied(op, direction, succeeded);
}

}  // namespace braid::message
