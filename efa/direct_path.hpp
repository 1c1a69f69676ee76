#pragma once

#include <span>

#include "efa/library.hpp"
#include "verbs/registered_pool.hpp"

namespace braid::driver::efa {

/// The data path that drives the rings itself. It has the members of VerbsPath, which describes them.
class DirectPath {
public:
    static constexpr const char* requests_counter = "direct_requests";

    /// Throws Error.
    DirectPath(const verbs::Context& context, ibv_qp* queue_pair)
        : DirectPath(query_rings(context, queue_pair)) {}

    void send(RequestId request, const Destination& to, const Segment& packet) {
        sends_.send(request, to, packet);
    }

    void send_gathered(RequestId request, const Destination& to, const Segment& head, const Segment& body) {
        sends_.send_gathered(request, to, head, body);
    }

    void send_inline(RequestId request, const Destination& to, ConstBytes head, ConstBytes body) {
        sends_.send_inline(request, to, head, body);
    }

    void copy_ranges(const RequestId* requests, const Destination& to, const CopyRequest& copy,
                     std::span<const Range> ranges) {
        sends_.copy_ranges(requests, to, copy, ranges);
    }

    void flush() { sends_.flush(); }

    void post_receives(std::span<const RequestId> requests, const verbs::RegisteredPool& packets) {
        for (const RequestId request : requests) {
            receives_.post(request, segment_of(packets.packet(request), packets.local_key()));
        }
        receives_.flush();
    }

    bool may_have_completions() const { return completions_.has_entry(); }

    template <class OnCompletion, class OnWrite>
    std::uint32_t poll(const OnCompletion& on_completion, const OnWrite& on_write) {
        std::uint32_t count = 0;
        for (; count < max_completions_per_poll && completions_.has_entry(); ++count)
            completions_.take(on_completion, on_write);
        return count;
    }

    bool can_arm() const { return completions_.has_doorbell(); }
    void arm(std::uint32_t interrupts) { completions_.arm(interrupts); }

private:
    explicit DirectPath(const MappedRings& rings)
        : sends_(rings.send, rings.max_batch), receives_(rings.receive), completions_(rings.completion) {}

    SendRing sends_;
    ReceiveRing receives_;
    CompletionRing completions_;
};

}  // namespace braid::driver::efa
