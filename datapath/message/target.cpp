#include "datapath/message/target.hpp"

#include "datapath/message/atomics.hpp"

namespace braid::message {
namespace {

using wire::FrameType;
using wire::Request;

/// More than any initiator's transmit depth, so only a broken peer gets there.
constexpr std::uint32_t max_served = 2 * max_transmit_depth;

}  // namespace

Status Target::on_request(Peer& peer, const Request& request) {
    const bool continues = request.type != FrameType::read && !request.has(Request::offer) &&
                           request.payload.size() < request.length;
    const bool is_sound = request.has(Request::receipt) && request.length <= max_transfer_size &&
                          !(continues && peer.continued != nullptr) && peer.served < max_served;
    if (!is_sound) return Status::protocol_error;
    if (request.type == FrameType::write) return on_write(peer, request);
    return request.type == FrameType::read ? on_read(peer, request) : on_atomic(peer, request);
}

Op* Target::open(Kind kind, Peer& peer, const Request& request) {
    const bool has_data = kind != Kind::serve_read && request.has(Request::has_data);
    Op* op = ledger_.open(kind, has_data);
    if (op == nullptr) return nullptr;
    op->has_data = has_data;
    op->data = request.data;
    op->length = op->total = request.length;
    op->remote = {request.key, request.offset};
    op->remote_id = request.id;
    op->owes_answer = true;
    ledger_.serve(*op, peer);
    return op;
}

/// Points the operation at the region's bytes, or else leaves it with a failure and nothing to move.
bool Target::check(Op& op, bool reads, bool writes) {
    const Checked access = check_access(regions_, op.remote, op.length, reads, writes);
    op.status = access.status;
    op.region = access.region;
    op.parts.assign(access.bytes);
    op.length = access.bytes.size();
    return access.status == Status::ok;
}

void Target::take_payload(Op& op, ConstBytes payload) {
    op.parts.scatter(0, payload.first(std::min<std::uint64_t>(payload.size(), op.length)));
    if (payload.size() == op.total) return on_whole(op);
    op.moved = payload.size();
    op.waits = wait::sequel;
    op.peer->continued = &op;
}

Status Target::on_write(Peer& peer, const Request& request) {
    Op* op = open(Kind::serve_write, peer, request);
    if (op == nullptr) return Status::out_of_memory;
    check(*op, false, true);
    if (request.has(Request::offer)) {
        transfers_.start_sink(*op, request.window);
    } else {
        take_payload(*op, request.payload);
    }
    return Status::ok;
}

Status Target::on_read(Peer& peer, const Request& request) {
    Op* op = open(Kind::serve_read, peer, request);
    if (op == nullptr) return Status::out_of_memory;
    check(*op, true, false);
    if (op->length == 0) {
        ledger_.settle(*op);
    } else {
        op->owes_answer = false;  // The bytes are the answer.
        transfers_.start_source(*op, request.window);
    }
    return Status::ok;
}

Status Target::on_atomic(Peer& peer, const Request& request) {
    if (request.length > 2 * max_atomic_size || request.has(Request::offer)) return Status::protocol_error;
    Buffer operands = buffers_.take(request.length);
    Op* op = operands ? open(Kind::serve_atomic, peer, request) : nullptr;
    if (op == nullptr) return Status::out_of_memory;
    op->atomic_op = request.op;
    op->datatype = request.datatype;
    op->fetch = request.has(Request::fetch);
    op->staging = std::move(operands);
    op->parts.assign(op->staging.bytes());
    take_payload(*op, request.payload);
    return Status::ok;
}

void Target::on_whole(Op& op) {
    if (op.kind == Kind::serve_atomic) apply(op);
    ledger_.settle(op);
}

void Target::apply(Op& op) {
    const bool has_compares = compares(op.atomic_op);
    op.length = has_compares ? op.total / 2 : op.total;
    if (!supports(op.atomic_op, op.datatype) || op.length % size_of(op.datatype) != 0) {
        op.status = Status::unsupported;
        return;
    }
    if (!check(op, op.fetch, op.atomic_op != AtomicOp::read)) return;
    std::byte* operands = op.staging.data();
    apply_atomic(op.atomic_op, op.datatype, op.parts.run_at(0), operands,
                 has_compares ? operands + op.length : nullptr);
    if (!op.fetch || op.length == 0) return;

    // It has happened, whenever the old values arrive.
    ledger_.report_early(op);
    op.region = nullptr;
    op.owes_answer = false;
    transfers_.start_source(op, {});
}

bool Target::evict(const Region& region) {
    if (!ledger_.is_serving()) return true;
    bool is_free = true;
    ledger_.ops().for_each([&](Op& op) {
        if (op.region != &region) return;
        if ((op.waits & wait::sequel) != 0) {
            // The rest of its payload is on the way, and has to be read past.
            op.status = Status::bad_key;
            op.length = 0;
            op.region = nullptr;
            return;
        }
        const wire::OpId id = Pool<Op>::id_of(op);
        if (!op.aborted) {
            sessions_.detach(*op.peer, region.memory);
            const bool has_sent_all = linked<Queued>(op) && !op.streaming;
            if (has_sent_all) {
                op.region = nullptr;
                return;
            }
            op.owes_answer = true;
            transfers_.abort(op, Status::bad_key);
        }
        is_free = is_free && ledger_.ops().find(id) == nullptr;
    });
    return is_free;
}

}  // namespace braid::message
