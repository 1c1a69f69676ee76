#include <braid/shared_receive_queue.hpp>

#include "datapath/progress/shared_queue.hpp"

namespace braid {

using Entry = progress::Domain::Entry;

SharedReceiveQueue::SharedReceiveQueue(Domain& domain) {
    state_ = std::make_shared<progress::SharedQueue>(required(domain.state_));
}

Status SharedReceiveQueue::receive(std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    const Entry entry(*state_->domain);
    return entry ? state_->receives->post(parts, std::nullopt, options) : Status::closed;
}

Status SharedReceiveQueue::receive_many(Bytes buffer, std::size_t min_free,
                                        const ReceiveOptions& options) noexcept {
    const Entry entry(*state_->domain);
    return entry ? state_->receives->post({&buffer, 1}, min_free, options) : Status::closed;
}

Status SharedReceiveQueue::cancel(void* context) noexcept {
    const Entry entry(*state_->domain);
    return entry ? state_->receives->cancel(context) : Status::closed;
}

}  // namespace braid
