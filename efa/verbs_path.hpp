#pragma once

#include <endian.h>

#include <algorithm>
#include <array>
#include <span>

#include "efa/work.hpp"
#include "verbs/registered_pool.hpp"

namespace braid::driver::efa {

/// The data path through libefa, which works with any rdma-core and any EFA. The caller never has more
/// requests outstanding than the queues hold.
class VerbsPath {
public:
    static constexpr const char* requests_counter = "verbs_requests";

    VerbsPath(const verbs::Context& context, ibv_qp* queue_pair);

    // These three gather requests; flush() must follow before any other call.
    void send(RequestId request, const Destination& to, const Segment& packet);
    void send_gathered(RequestId request, const Destination& to, const Segment& head, const Segment& body);
    void send_inline(RequestId request, const Destination& to, ConstBytes head, ConstBytes body);
    void flush();

    /// A request for each range, whose offsets count from the segments of `first`. It needs no flush().
    void copy_ranges(const RequestId* requests, const Destination& to, const CopyRequest& first,
                     std::span<const Range> ranges) {
        for (const Range& range : ranges) copy(*requests++, to, first.of(range));
        flush();
    }

    /// Each request receives into the packet of its number.
    void post_receives(std::span<const RequestId> requests, const verbs::RegisteredPool& packets);

    /// Cheap. False only if poll() would find nothing.
    static bool may_have_completions() { return true; }

    /// Hands over up to max_completions_per_poll, each as a Completion or a WriteArrival. Returns how many.
    template <class OnCompletion, class OnWrite>
    std::uint32_t poll(const OnCompletion& on_completion, const OnWrite& on_write) {
        std::array<ibv_wc, max_completions_per_poll> results;
        const int count =
            std::max(ibv_poll_cq(queue_pair_->qp_base.send_cq, results.size(), results.data()), 0);
        for (const ibv_wc& result : std::span(results).first(count)) {
            const auto request = static_cast<RequestId>(result.wr_id);
            if (result.opcode == IBV_WC_RECV_RDMA_WITH_IMM && result.vendor_err == 0) [[unlikely]] {
                // libefa puts the number of the address handle where InfiniBand has the LID.
                const Source source{result.slid, static_cast<std::uint16_t>(result.src_qp)};
                on_write(WriteArrival{request, source, be32toh(result.imm_data), result.byte_len});
                continue;
            }
            on_completion(Completion{
                .request = request,
                .status = static_cast<VendorStatus>(result.vendor_err),
                .is_receive = (result.wr_id & receive_mark) != 0,
                .length = static_cast<std::uint16_t>(result.byte_len),
            });
        }
        return count;
    }

    /// Given a completion channel.
    static bool can_arm() { return true; }
    /// `interrupts` were taken from the channel since the last call.
    void arm(std::uint32_t interrupts);

private:
    static constexpr std::uint64_t receive_mark = 1 << 16;

    void copy(RequestId request, const Destination& to, const CopyRequest& copy);
    void begin(RequestId request);
    void address(const Destination& to);
    void expect_success(int error, std::string_view action) const;

    const verbs::Context& context_;
    ibv_qp_ex* queue_pair_;
    bool is_gathering_ = false;
};

}  // namespace braid::driver::efa
