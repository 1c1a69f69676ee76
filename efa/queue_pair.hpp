#pragma once

#include <optional>

#include "efa/plan.hpp"
#include "verbs/channel.hpp"

namespace braid::driver::efa {

/// An SRD or UD queue pair that is ready to send. Sends and receives complete on one queue, so an idle poll
/// reads one cache line. No other queue pair uses it, so it holds no stale completion for a reused number.
class QueuePair {
public:
    /// Throws Error.
    QueuePair(const verbs::Context& context, const Plan& plan);

    ibv_qp* get() const { return queue_pair_.get(); }
    std::uint16_t number() const { return queue_pair_->qp_num; }

    /// Random. Numbers are reused at once, so the key keeps out packets for an earlier queue pair.
    std::uint32_t key() const { return key_; }

    std::uint8_t service_level() const { return service_level_; }

    /// Ends the device's use of all buffers. Only key(), service_level() and channel() remain valid.
    void destroy() { queue_pair_.reset(); }

    /// Null if the device has no interrupts.
    verbs::Channel* channel() { return channel_ ? &*channel_ : nullptr; }

private:
    void make_completion_queue(const verbs::Context& context, const Plan& plan);
    void make_queue_pair(const verbs::Context& context, const Plan& plan);
    ibv_qp* make_srd(const verbs::Context& context, const Plan& plan, ibv_qp_init_attr_ex& attributes);
    void make_ready(const verbs::Context& context, const Plan& plan);

    std::optional<verbs::Channel> channel_;
    verbs::CompletionQueue completion_queue_;
    verbs::QueuePair queue_pair_;
    std::uint32_t key_;
    std::uint8_t service_level_ = 0;
};

/// Keys with the top bit set are for privileged users.
inline constexpr std::uint32_t max_queue_key = 0x7fff'ffff;

}  // namespace braid::driver::efa
