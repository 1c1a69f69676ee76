#pragma once

#include "verbs/context.hpp"

namespace braid::verbs {

/// A completion channel: the wake-up descriptor of completion queues. It must outlive them.
///
/// To sleep: drain(), then ibv_req_notify_cq() on each queue that matters, then poll them once more.
class Channel {
public:
    /// Throws Error.
    explicit Channel(const Context& context);

    ibv_comp_channel* get() const { return channel_.get(); }
    int descriptor() const { return channel_->fd; }

    /// Takes and acknowledges the events so far, so that the descriptor is no longer readable. Returns their
    /// number.
    unsigned drain() noexcept;

private:
    ChannelHandle channel_;
};

}  // namespace braid::verbs
