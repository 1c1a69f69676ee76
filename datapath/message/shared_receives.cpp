#include "datapath/message/shared_receives.hpp"

#include "datapath/message/engine.hpp"
#include "datapath/message/multi_receive.hpp"

namespace braid::message {

SharedMember::SharedMember(Engine& owner, SharedReceives* shared) : engine(owner), queue(shared) {
    if (queue != nullptr) queue->members_.push_back(*this);
}

void SharedMember::leave() {
    queue = nullptr;
    Hook<Joined>::unlink();
    Hook<HoldsMessages>::unlink();
}

Status SharedReceives::post(std::span<const Bytes> parts, std::optional<std::size_t> min_free,
                            const ReceiveOptions& options) {
    if (parts.size() > max_parts) return Status::invalid_argument;
    if (options.from != any_peer) return Status::unsupported;
    memory::DeviceParts device;
    if (const Status status = devices_.locate(parts, device); status != Status::ok) return status;
    // With room for a first message at each member that has one, no message is passed over.
    for (SharedMember& member : holding_) {
        if (!member.engine.receiver().has_unexpected()) {
            unlink<HoldsMessages>(member);
        } else if (!member.engine.receiver().make_room(options, device)) {
            return Status::out_of_memory;
        }
    }
    SharedReceive* receive = deadlines_.reserve() ? pool_.create(*this) : nullptr;
    if (receive == nullptr) return Status::out_of_memory;
    if (options.deadline.is_set())
        deadlines_.add(Pool<SharedReceive>::id_of(*receive), options.deadline.time());
    static_cast<OpBase&>(*receive) = Receiver::describe(Kind::receive, total_size(parts), options);
    receive->ticket = next_ticket_++;
    receive->options = options;
    receive->part_count = parts.size();
    std::ranges::copy(parts, receive->parts.begin());
    receive->device = std::move(device);
    receive->min_free = min_free;
    posted_of(receive->tagged).add(*receive);

    for (SharedMember& member : holding_) {
        if (offer(*receive, member)) continue;
        // For fairness, the other members go first next time.
        unlink<HoldsMessages>(member);
        holding_.push_back(member);
        break;
    }
    return Status::ok;
}

/// Gives it the member's waiting messages that it matches. True if it is still posted.
bool SharedReceives::offer(SharedReceive& receive, SharedMember& member) {
    const auto id = Pool<SharedReceive>::id_of(receive);
    while (is_under_way(id) && member.engine.receiver().give_waiting(receive)) {
    }
    member.engine.serve_scheduled();
    return is_under_way(id);
}

Op* SharedReceives::open(SharedReceive& receive, Engine& engine, std::uint64_t length) {
    if (receive.min_free) return carve(receive, engine, length);
    Op* op = engine.receiver().open_receive(Kind::receive, {receive.parts.data(), receive.part_count},
                                            receive.device, receive.options);
    if (op == nullptr) return nullptr;
    op->is_shared = true;
    unpost(receive);
    pool_.destroy(receive);
    return op;
}

Op* SharedReceives::carve(SharedReceive& buffer, Engine& engine, std::uint64_t length) {
    if (!engine.receiver().make_room(buffer.options, buffer.device)) return nullptr;
    const Bytes whole = buffer.parts[0];
    const MultiReceive space{.size = whole.size(), .used = buffer.used, .min_free = *buffer.min_free};
    const auto slice = space.slice_for(length);
    if (!slice) {
        end(buffer, Status::ok, &engine.operations());
        return nullptr;
    }
    const Bytes part = whole.subspan(buffer.used, slice->length);
    Op* op = engine.receiver().open_receive(Kind::receive, {&part, 1}, buffer.device, buffer.options);
    op->is_plain = false;
    op->is_shared = true;
    op->shared_buffer = &buffer;
    ++buffer.slices;
    buffer.used += part.size();
    if (slice->is_last) unpost(buffer);
    return op;
}

bool SharedReceives::end_slice(SharedReceive& buffer) {
    if (--buffer.slices > 0 || buffer.is_posted()) return false;
    pool_.destroy(buffer);
    return true;
}

Status SharedReceives::cancel(void* context) {
    for (auto& posted : posted_) {
        SharedReceive* receive = posted.find(context);
        if (receive == nullptr) continue;
        return give_up(*receive, Status::cancelled) ? Status::ok : Status::out_of_memory;
    }
    return Status::no_message;
}

/// False if memory ran out.
bool SharedReceives::give_up(SharedReceive& receive, Status cause) {
    Operations* operations = members_.empty() ? nullptr : &members_.first()->engine.operations();
    if (operations != nullptr && !operations->make_room(Kind::receive)) return false;
    end(receive, cause, operations);
    return true;
}

// A receive that has matched is an operation of an endpoint, with the same deadline.
bool SharedReceives::is_under_way(std::uint64_t id) const {
    const SharedReceive* receive = pool_.find(id);
    return receive != nullptr && receive->is_posted();
}

void SharedReceives::on_deadline(std::uint64_t id, Status cause) {
    if (!give_up(*pool_.find(id), cause)) deadlines_.retry_soon(id, cause);
}

/// Takes it out of matching, and reports its end unless its last slice will.
void SharedReceives::end(SharedReceive& receive, Status status, Operations* operations) {
    unpost(receive);
    if (receive.slices > 0) return;
    const bool is_many = receive.min_free.has_value();
    if (operations != nullptr) {
        operations->report_unmatched({.context = receive.options.context,
                                      .buffer = receive.parts[0].data(),
                                      .tag = receive.options.tag.value_or(0),
                                      .status = status,
                                      .operation = is_many ? Operation::release : Operation::receive,
                                      .tagged = receive.options.tag.has_value(),
                                      .released = is_many});
    }
    pool_.destroy(receive);
}

}  // namespace braid::message
