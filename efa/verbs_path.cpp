#include "efa/verbs_path.hpp"

#include <algorithm>
#include <utility>

#include "driver/log.hpp"

namespace braid::driver::efa {

VerbsPath::VerbsPath(const verbs::Context& context, ibv_qp* queue_pair)
    : context_(context), queue_pair_(ibv_qp_to_qp_ex(queue_pair)) {
    queue_pair_->wr_flags = IBV_SEND_SIGNALED;
}

void VerbsPath::send(RequestId request, const Destination& to, const Segment& packet) {
    begin(request);
    ibv_wr_send(queue_pair_);
    ibv_wr_set_sge(queue_pair_, packet.key, packet.address, packet.length);
    address(to);
}

void VerbsPath::send_gathered(RequestId request, const Destination& to, const Segment& head,
                              const Segment& body) {
    const std::array<ibv_sge, 2> parts{
        {{head.address, head.length, head.key}, {body.address, body.length, body.key}}};
    begin(request);
    ibv_wr_send(queue_pair_);
    ibv_wr_set_sge_list(queue_pair_, parts.size(), parts.data());
    address(to);
}

void VerbsPath::send_inline(RequestId request, const Destination& to, ConstBytes head, ConstBytes body) {
    std::array<ibv_data_buf, 2> parts{};
    std::size_t count = 0;
    for (const ConstBytes part : {head, body}) {
        if (!part.empty()) parts[count++] = {const_cast<std::byte*>(part.data()), part.size()};
    }
    begin(request);
    ibv_wr_send(queue_pair_);
    ibv_wr_set_inline_data_list(queue_pair_, count, parts.data());
    address(to);
}

void VerbsPath::copy(RequestId request, const Destination& to, const CopyRequest& copy) {
    begin(request);
    if (copy.operation == Operation::read) {
        ibv_wr_rdma_read(queue_pair_, copy.there.key, copy.there.address);
    } else if (copy.immediate) {
        ibv_wr_rdma_write_imm(queue_pair_, copy.there.key, copy.there.address, htobe32(*copy.immediate));
    } else {
        ibv_wr_rdma_write(queue_pair_, copy.there.key, copy.there.address);
    }
    ibv_wr_set_sge(queue_pair_, copy.here.key, copy.here.address, copy.here.length);
    address(to);
}

void VerbsPath::flush() {
    is_gathering_ = false;
    expect_success(ibv_wr_complete(queue_pair_), "post sends");
}

void VerbsPath::post_receives(std::span<const RequestId> requests, const verbs::RegisteredPool& packets) {
    constexpr std::size_t chain_length = 32;
    std::array<ibv_sge, chain_length> elements;
    std::array<ibv_recv_wr, chain_length> chain;
    while (!requests.empty()) {
        const std::size_t count = std::min(requests.size(), chain_length);
        for (std::size_t index = 0; index < count; ++index) {
            const RequestId request = requests[index];
            elements[index] = packets.element(request, packets.packet(request).size());
            ibv_recv_wr* next = index + 1 < count ? &chain[index + 1] : nullptr;
            chain[index] = {
                .wr_id = request | receive_mark, .next = next, .sg_list = &elements[index], .num_sge = 1};
        }
        ibv_recv_wr* refused = nullptr;
        expect_success(ibv_post_recv(&queue_pair_->qp_base, chain.data(), &refused), "post receives");
        requests = requests.subspan(count);
    }
}

// libefa counts the interrupts itself.
void VerbsPath::arm(std::uint32_t /*interrupts*/) {
    expect_success(ibv_req_notify_cq(queue_pair_->qp_base.send_cq, 0), "ask for an interrupt");
}

void VerbsPath::begin(RequestId request) {
    if (!std::exchange(is_gathering_, true)) ibv_wr_start(queue_pair_);
    queue_pair_->wr_id = request;
}

void VerbsPath::address(const Destination& to) {
    ibv_wr_set_ud_addr(queue_pair_, to.handle, to.queue_pair, to.queue_key);
}

// libefa refuses only a full queue or a malformed request, and the link makes neither.
void VerbsPath::expect_success(int error, std::string_view action) const {
    if (error == 0) [[likely]]
        return;
    logf(LogLevel::error, "{}: libefa refused to {} (errno {}); report this as a bug in Braid",
         context_.label(), action, error);
}

}  // namespace braid::driver::efa
