#include "verbs/ud_receiver.hpp"

#include <numeric>

#include "driver/log.hpp"
#include "verbs/queues.hpp"

namespace braid::verbs {
namespace {

// The largest MTU of any port, not of this one: a datagram that overflows its buffer breaks the queue pair.
constexpr std::uint32_t buffer_size = grh_size + 4096;
// Receives are posted at least this many to a doorbell.
constexpr std::size_t refill = 16;
constexpr Duration restart_interval = std::chrono::milliseconds(100);

}  // namespace

UdReceiver::UdReceiver(const LinkPort& port, const Channel& channel, std::uint32_t qkey)
    : port_(port),
      network_(port.network()),
      qkey_(qkey),
      pool_(port.context(), depth, buffer_size, port.options().relaxed_ordering),
      completions_(make_completion_queue(port, depth, channel.get())) {
    ibv_qp_cap capacity{.max_send_wr = 1, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1};
    pair_ = make_queue_pair(port, IBV_QPT_UD, completions_.get(), capacity);
    require(pair_.get(), port.label(), "make a UD queue pair");
    spent_.reserve(depth);
    check(start(), port.label(), "start a UD queue pair");
}

UdReceiver::Arrivals UdReceiver::poll() noexcept {
    if (broken_) restart();
    if (spent_.size() >= refill && post_spent() != 0) broken_ = true;

    std::array<ibv_wc, batch> ended;
    const int count = std::max(ibv_poll_cq(completions_.get(), batch, ended.data()), 0);
    std::size_t datagrams = 0;
    std::size_t control = 0;
    for (const ibv_wc& completion : std::span(ended).first(count)) {
        if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
            broken_ = true;
            continue;
        }
        spent_.push_back(completion.wr_id);
        const ConstBytes packet = pool_.packet(completion.wr_id).first(completion.byte_len);
        if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) [[unlikely]] {
            control_[control++] = packet.subspan(grh_size);
            continue;
        }
        const bool marked = (completion.wc_flags & IBV_WC_GRH) != 0 && has_congestion_mark(network_, packet);
        marks_ += marked ? 1 : 0;
        datagrams_[datagrams++] = {packet.subspan(grh_size), marked};
    }
    // If this poll returns no buffers, restart now: the caller may sleep after an empty poll.
    if (broken_ && datagrams + control == 0) restart();
    return {{datagrams_.data(), datagrams}, {control_.data(), control}};
}

Duration UdReceiver::arm() noexcept {
    ibv_req_notify_cq(completions_.get(), 0);
    return next_restart_ ? restart_interval : forever;
}

void UdReceiver::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["ud_congestion_marks"] = marks_;
    counters["ud_restarts"] += restarts_;
}

int UdReceiver::start() noexcept {
    if (const int error = start_ud(port_, pair_.get(), qkey_)) return error;
    spent_.resize(depth);
    std::iota(spent_.begin(), spent_.end(), 0);
    return post_spent();
}

int UdReceiver::post_spent() noexcept {
    std::array<ibv_sge, batch> elements;
    std::array<ibv_recv_wr, batch> requests;
    while (!spent_.empty()) {
        const std::size_t count = std::min(spent_.size(), batch);
        for (std::size_t i = 0; i < count; ++i) {
            elements[i] = pool_.element(spent_.back(), buffer_size);
            requests[i] = {spent_.back(), i + 1 < count ? &requests[i + 1] : nullptr, &elements[i], 1};
            spent_.pop_back();
        }
        ibv_recv_wr* refused = nullptr;
        if (const int error = ibv_post_recv(pair_.get(), requests.data(), &refused)) return error;
    }
    return 0;
}

// A reset keeps the queue pair's number, and so the link's locator.
void UdReceiver::restart() noexcept {
    const Time now = std::chrono::steady_clock::now();
    if (next_restart_ && now < *next_restart_) return;
    ++restarts_;
    ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
    int error = ibv_modify_qp(pair_.get(), &reset, IBV_QP_STATE);
    std::array<ibv_wc, batch> stale;
    while (ibv_poll_cq(completions_.get(), batch, stale.data()) > 0) continue;
    spent_.clear();
    if (error == 0) error = start();
    broken_ = error != 0;
    if (broken_ && !next_restart_) log_failure(LogLevel::error, port_.label(), "receive for now", error);
    next_restart_ = broken_ ? std::optional(now + restart_interval) : std::nullopt;
}

}  // namespace braid::verbs
