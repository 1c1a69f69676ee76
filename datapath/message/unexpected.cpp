#include "datapath/message/unexpected.hpp"

namespace braid::message {

/// False if memory ran out.
bool UnexpectedMessages::index(Unexpected& message) {
    if (!by_tag_.reserve() || !by_source_.reserve()) return false;
    by_tag_.push({message.tag & ~ignore_, nullptr}, message);
    by_source_.push({message.tag & ~ignore_, message.source()}, message);
    return true;
}

void UnexpectedMessages::unindex(Unexpected& message) {
    by_tag_.remove({message.tag & ~ignore_, nullptr}, message);
    by_source_.remove({message.tag & ~ignore_, message.source()}, message);
}

void UnexpectedMessages::drop_index() {
    is_indexed_ = false;
    for (Unexpected& message : by_arrival_) {
        if (!linked<ByTag>(message)) break;
        unindex(message);
    }
}

/// If memory runs out, searches go on with the list.
void UnexpectedMessages::index_all(std::uint64_t ignore) {
    drop_index();
    passed_by_ = 0;
    ignore_ = ignore;
    for (Unexpected& message : by_arrival_) {
        if (!index(message)) return drop_index();
    }
    is_indexed_ = true;
}

}  // namespace braid::message
