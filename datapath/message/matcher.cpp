#include "datapath/message/matcher.hpp"

namespace braid::message {

Op* PostedReceives::find(std::uint64_t tag, const Peer& from) {
    if (Op* op = indexed_.empty() ? nullptr : find_indexed(tag, from)) return op;
    bool may_index = true;
    for (Op& op : fresh_) {
        if (wants(op, tag, from)) return &op;
        // A receive is indexed only if all before it are, which keeps their order.
        may_index = may_index && op.passed_by && index(op);
        op.passed_by = true;
    }
    return nullptr;
}

Op* PostedReceives::find_indexed(std::uint64_t tag, const Peer& from) const {
    Op* best = from_anyone_.front({tag, nullptr});
    Op* directed = directed_.front({tag, &from});
    if (directed != nullptr && (best == nullptr || directed->ticket < best->ticket)) best = directed;
    for (Op& op : masked_) {
        if (best != nullptr && best->ticket < op.ticket) break;
        if (wants(op, tag, from)) return &op;
    }
    return best;
}

bool PostedReceives::index(Op& op) {
    if (op.ignore == 0 && !table_of(op).reserve()) return false;
    unlink<Queued>(op);
    if (op.ignore == 0) {
        table_of(op).push({op.tag, op.peer}, op);
    } else {
        masked_.push_back(op);
    }
    indexed_.push_back(op);
    return true;
}

void PostedReceives::remove_indexed(Op& op) {
    unlink<AsPosted>(op);
    if (op.ignore != 0) return unlink<Queued>(op);
    table_of(op).remove({op.tag, op.peer}, op);
}

void PostedReceives::redirect(const Peer* from, Peer& to) {
    // A table has each source's receives in the order posted, so all are indexed anew.
    while (Op* op = indexed_.last()) {
        remove_indexed(*op);
        fresh_.push_front(*op);
    }
    for (Op& op : fresh_) {
        if (op.peer == from) op.peer = &to;
    }
}

void UnexpectedMessages::forget_sources() {
    for (Unexpected& message : by_arrival_) by_source_.remove({message.tag, message.source()}, message);
}

void UnexpectedMessages::index_sources() {
    for (Unexpected& message : by_arrival_) by_source_.push({message.tag, message.source()}, message);
}

}  // namespace braid::message
