#include "datapath/message/target.hpp"

#include <atomic>

#include "datapath/message/atomics.hpp"

namespace braid::message {
namespace {

using wire::Request;
using wire::RequestType;

Kind kind_of(const Request& request) {
    if (request.is_atomic()) return Kind::serve_atomic;
    return request.type() == RequestType::write ? Kind::serve_write : Kind::serve_read;
}

bool is_well_formed(const Request& request) {
    if (request.is_atomic())
        return !request.has(Request::rendezvous) && request.length <= 2 * max_atomic_size;
    if (request.type() == RequestType::write) return true;
    return request.has(Request::rendezvous) && !request.has(Request::has_data);
}

constexpr std::size_t cache_line = 64;
constexpr std::size_t max_polled_size = 512;

/// Whether a thread may be polling for the end of these bytes, as aws-ofi-nccl does for its control entries.
bool may_be_polled(const Op& op, ConstBytes payload) {
    const auto start = reinterpret_cast<std::uintptr_t>(op.parts.start());
    return op.kind == Kind::serve_write && !op.parts.is_on_device() && payload.size() <= max_polled_size &&
           (start | payload.size()) % cache_line == 0;
}

// aws-ofi-nccl polls the last word of a 64-byte entry, which a NIC writes whole. So that word is stored last.
void store_lines(std::byte* to, ConstBytes from) {
    constexpr std::size_t last_word = cache_line - sizeof(std::uint64_t);
    for (std::size_t line = 0; line < from.size(); line += cache_line) {
        copy_bytes(to + line, from.subspan(line, last_word));
        std::atomic_ref(*reinterpret_cast<std::uint64_t*>(to + line + last_word))
            .store(wire::load<std::uint64_t>(&from[line + last_word]), std::memory_order_release);
    }
}

}  // namespace

Status Target::on_request(Peer& peer, const Request& request) {
    if (!is_well_formed(request) || peer.is_at_serving_limit()) return Status::protocol_error;
    Op* op = can_store(request) ? open(peer, request) : nullptr;
    if (op == nullptr) return Status::out_of_memory;
    const bool is_read = op->kind == Kind::serve_read;
    if (op->kind != Kind::serve_atomic && check(*op, is_read, !is_read))
        exports_.on_access(peer, *op->region);

    if (is_read && op->length > 0) {
        op->owes_finish = false;  // The bytes are the answer.
        rendezvous_.start_source(*op, request.window);
    } else if (request.has(Request::rendezvous)) {
        rendezvous_.start_sink(*op, request.window);
    } else {
        const ConstBytes payload =
            request.payload.first(std::min<std::uint64_t>(request.payload.size(), op->length));
        if (may_be_polled(*op, payload)) {
            store_lines(op->parts.start(), payload);
        } else {
            stager_.store(*op, 0, payload);
        }
        if (request.has(Request::partial)) {
            await_continuations(*op, request.payload.size());
        } else {
            on_whole(*op);
        }
    }

    return !request.has(Request::has_data) || flow_control_.charge_notice(peer) ? Status::ok
                                                                                : Status::protocol_error;
}

// The keys are queued ahead of the FIN.
Status Target::on_key_query(Peer& peer, const wire::KeyQuery& query) {
    if (peer.is_at_serving_limit()) return Status::protocol_error;
    if (memory::Region* region = regions_.find(query.key)) exports_.on_access(peer, *region);
    if (!operations_.reply(peer, query.id, Status::ok)) return Status::out_of_memory;
    peer.replies.last()->is_counted = true;
    ++peer.serving;
    return Status::ok;
}

bool Target::can_store(const Request& request) {
    const memory::RegionIndex& on_devices = regions_.on_devices();
    if (on_devices.all().empty() || request.type() != RequestType::write) return true;
    const memory::Access access = regions_.check({request.key, request.offset}, request.length, false, true);
    return !on_devices.overlaps(access.bytes) || stager_.admit();
}

/// Null if memory ran out.
Op* Target::open(Peer& peer, const Request& request) {
    Buffer operands = request.is_atomic() ? buffers_.take(request.length) : Buffer{};
    if (request.is_atomic() && !operands) return nullptr;
    Op* op = operations_.open(kind_of(request), request.has(Request::has_data));
    if (op == nullptr) return nullptr;

    op->has_data = request.has(Request::has_data);
    op->data = request.data;
    op->length = op->total = request.length;
    op->remote = {request.key, request.offset};
    op->remote_id = request.id;
    op->atomic_op = request.op;
    op->datatype = request.datatype;
    op->fetch = request.type() == RequestType::fetch_atomic;
    op->staging = std::move(operands);
    op->parts.assign(op->staging.bytes());
    op->owes_finish = true;
    operations_.serve(*op, peer);
    return op;
}

/// Points the operation at the region's bytes, or else leaves it with a failure and nothing to move.
bool Target::check(Op& op, bool reads, bool writes) {
    memory::Access access = regions_.check(op.remote, op.length, reads, writes);
    // By address, since a host region may span the whole address space.
    memory::DeviceParts device;
    if (stager_.devices().locate(access.bytes, device) != Status::ok) access = {Status::bad_memory};
    if (device && op.kind == Kind::serve_atomic) access = {Status::unsupported};
    op.status = access.status;
    op.region = access.region;
    const bool is_pinned = op.kind != Kind::serve_atomic && op.region != nullptr && op.region->pinned;
    op.parts.assign(access.bytes, is_pinned ? op.region->handle.get() : nullptr);
    if (access.status == Status::ok) op.parts.use_device(device);
    op.length = access.bytes.size();
    return access.status == Status::ok;
}

void Target::on_whole(Op& op) {
    if (op.kind == Kind::serve_atomic) apply(op);
    operations_.finish_if_done(op);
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

    // It has taken effect, whether or not the old values get back.
    operations_.report_early(op);
    op.region = nullptr;
    op.owes_finish = false;
    rendezvous_.start_source(op, {});
}

bool Target::evict(const memory::Region& region) {
    if (!operations_.is_serving() && !region.pinned) return true;
    bool is_free = true;
    operations_.all().for_each([&](Op& op) {
        const bool has_handle = op.parts.memory() == region.handle.get();
        if (!has_handle && op.region != &region) return;
        driver::Connection* connection = op.peer != nullptr ? op.peer->connection : nullptr;
        if (connection != nullptr && !connection->detach(region.bytes())) {
            // With no memory for copies, the operation goes on until it is acknowledged or its peer fails.
            is_free = false;
            return;
        }
        if (has_handle && !op.parts.is_on_device()) op.parts.use({});
        if (op.region != &region) return;

        if (op.only_awaits_device()) {
            is_free = false;
        } else if ((op.waits & wait::continuations) != 0) {
            // The rest of its payload is on the way, and has to be discarded.
            op.status = Status::bad_key;
            op.length = 0;
            if (op.device_copies == 0) op.region = nullptr;
            is_free = is_free && op.region == nullptr;
        } else if (op.next == Next::nothing && linked<Queued>(op)) {
            op.region = nullptr;  // All its segments are sent.
        } else {
            const wire::OpId id = Pool<Op>::id_of(op);
            op.owes_finish = op.owes_finish || !op.aborted;
            rendezvous_.abort(op, Status::bad_key);
            const Op* left = operations_.all().find(id);
            is_free = is_free && (left == nullptr || left->region == nullptr);
        }
    });
    return is_free;
}

}  // namespace braid::message
