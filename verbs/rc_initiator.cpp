#include "verbs/rc_initiator.hpp"

#include <numeric>

#include "driver/clock.hpp"
#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "verbs/rc_signalling.hpp"

namespace braid::verbs {
namespace {

using driver::read_clock;
using driver::Route;
using namespace std::chrono_literals;

constexpr std::uint32_t max_copies_per_connection = 32;
constexpr std::uint32_t max_requests_per_copy = 2;  // See post().

// Making a queue pair takes a NIC a millisecond or so.
constexpr Duration first_resend = 4ms;
// Also the time without progress after which a connection is probed. It exceeds the NIC's ack timeout.
constexpr Duration longest_resend = 100ms;
constexpr Duration silence_limit = 1s;
// For a connection whose responder answers probes.
constexpr Duration stall_limit = 5s;
// How long a packet is taken to survive in the fabric. It is about as long as the NIC itself retries.
constexpr Duration packet_lifetime = 500ms;
// A connection that has been idle for this long is given back to a responder that asks.
constexpr Duration reclaim_after = 1s;

}  // namespace

RcInitiator::RcInitiator(LinkPort& port, const Channel& channel, UdSender& sender,
                         Registrations& registrations, std::uint32_t qkey)
    : port_(port),
      sender_(sender),
      registrations_(registrations),
      qkey_(qkey),
      copies_(max_copies),
      free_slots_(max_copies),
      completions_(make_completion_queue(port, max_copies * max_requests_per_copy, channel.get())),
      backoff_(sender) {
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
    ended_.reserve(max_copies);
    lingering_.reserve(max_copies);
    results_.reserve(max_copies);
}

Status RcInitiator::start(Route route, const Request& request) noexcept try {
    const Ticket ticket = ticket_of(request.remote.key);
    const bool may_try = port_.is_usable() && !backoff_.is_paused(route);
    const Status room = may_try ? make_room(route, ticket) : Status::unreachable;
    if (room == Status::unreachable) ++declined_copies_;
    if (room != Status::ok) return room;

    const bool reads = request.opcode == IBV_WR_RDMA_READ;
    auto lease = registrations_.lease(request.local, reads ? driver::Access::write : driver::Access::read);
    if (!lease) return Status::access_denied;
    const auto known = connections_.find(route);
    Connection* connection = known != connections_.end() ? &known->second : connect(route, ticket);
    if (connection == nullptr) return Status::device_error;

    const Slot slot = free_slots_.back();
    free_slots_.pop_back();
    copies_[slot] = {.request = request, .route = route, .lease = std::move(lease)};
    connection->copies.push_back(slot);
    connection->last_use = ++uses_;
    if (connection->established) {
        if (connection->copies.size() == 1) expect_progress(*connection);
        if (!post(*connection, slot)) close(route, "the device refused a copy");
    }
    return Status::ok;
} catch (const std::bad_alloc&) {
    return Status::out_of_memory;
}

void RcInitiator::disconnect(Route route) noexcept {
    if (connections_.contains(route)) close(route, "its route was closed");
    backoff_.forget(route);
}

void RcInitiator::on_answer(const Handshake& answer) noexcept {
    reap();  // Copies that succeeded before the responder closed must not fail.
    backoff_.on_answer(answer);
    const auto found = std::ranges::find_if(
        connections_, [&](const auto& entry) { return entry.second.request.is_about(answer); });
    if (found != connections_.end()) {
        auto& [route, connection] = *found;
        connection.silence = {};
        if (answer.step == Handshake::accept) {
            if (!connection.established) establish(route, connection, answer);
        } else if (answer.step == Handshake::refuse) {
            backoff_.pause(route, read_clock());
            close(route, "the peer has no queue pair to spare");
        } else if (answer.step == Handshake::closed) {
            close(route, "the peer closed it");
        } else if (connection.copies.empty() && read_clock() - connection.last_progress >= reclaim_after) {
            ++evicted_;
            close(route, "the peer needs its queue pair");
        }
    } else if (answer.step == Handshake::reclaim) {
        repeat_close(answer);
    }
    if (answer.step == Handshake::closed) end_lingering(answer);
}

// The responder still holds a connection that has ended here, so the first `close` was lost.
void RcInitiator::repeat_close(const Handshake& reclaim) {
    const std::optional<Route> route = sender_.find_route(reclaim.qkey);
    if (!route) return;
    Handshake repeated = reclaim.as(Handshake::close);
    repeated.qkey = qkey_;
    send_handshake(sender_, *route, repeated);
}

Duration RcInitiator::arm() noexcept {
    ibv_req_notify_cq(completions_.get(), 0);
    if (!ended_.empty()) return Duration::zero();
    if (free_slots_.size() == copies_.size() || next_timer_ == never) return forever;
    return std::max(next_timer_ - read_clock(), Duration::zero());
}

void RcInitiator::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["rc_outbound_open"] = connections_.size();
    counters["rc_outbound_made"] = established_;
    counters["rc_outbound_evicted"] = evicted_;
    counters["rc_requests_sent"] = requests_sent_;
    counters["rc_bytes_read"] = bytes_read_;
    counters["rc_bytes_written"] = bytes_written_;
    counters["rc_copies_failed"] = failed_copies_;
    counters["rc_copies_declined"] = declined_copies_;
}

// On Status::ok, either the route's connection has this ticket and room for a copy, or the route has no
// connection and one may be made.
Status RcInitiator::make_room(Route route, Ticket ticket) {
    if (free_slots_.empty()) return Status::again;
    auto victim = connections_.find(route);
    if (victim == connections_.end()) {
        if (connections_.size() < port_.options().rc) return Status::ok;
        victim = std::ranges::min_element(connections_, {}, [](const auto& entry) {
            return std::pair(!entry.second.copies.empty(), entry.second.last_use);
        });
    } else if (victim->second.request.ticket == ticket) {
        return victim->second.copies.size() < max_copies_per_connection ? Status::ok : Status::again;
    }
    if (!victim->second.copies.empty()) return Status::again;
    if (victim->first != route) {
        if (!evictions_.take(read_clock())) return Status::unreachable;
        ++evicted_;
    }
    close(victim->first, "another takes its place");
    return Status::ok;
}

RcInitiator::Connection* RcInitiator::connect(Route route, Ticket ticket) {
    ibv_qp_cap capacity{.max_send_wr = max_copies_per_connection * max_requests_per_copy, .max_send_sge = 1};
    Connection fresh{.pair = make_queue_pair(port_, IBV_QPT_RC, completions_.get(), capacity)};
    if (!fresh.pair) {
        const int error = errno;
        log_failure(LogLevel::info, port_.label(), "make an RC queue pair", error);
        backoff_.pause(route, read_clock());
        return nullptr;
    }
    fresh.request = {.ticket = ticket,
                     .attempt = ++attempts_,
                     .queue_pair = fresh.pair->qp_num,
                     .mtu = IBV_MTU_4096,
                     .reads_in_flight = Handshake::max_reads_in_flight,
                     .qkey = qkey_};
    limit_to(port_, fresh.request);
    fresh.copies.reserve(max_copies_per_connection);

    Connection& connection = connections_.emplace(route, std::move(fresh)).first->second;
    send_request(route, connection, read_clock());
    return &connection;
}

void RcInitiator::establish(Route route, Connection& connection, const Handshake& accepted) {
    const RcPeer peer = agreed_peer(sender_.remote(route), accepted.queue_pair, accepted);
    if (start_rc(port_, connection.pair.get(), peer, 0) != 0) {
        backoff_.pause(route, read_clock());
        return close(route, "it could not be started");
    }
    connection.established = true;
    ++established_;
    expect_progress(connection);
    for (const Slot slot : connection.copies) {
        if (!post(connection, slot)) return close(route, "the device refused a copy");
    }
}

void RcInitiator::send_request(Route route, Connection& connection, Time now) {
    send_handshake(sender_, route, connection.request);
    ++requests_sent_;
    connection.resend_interval = std::clamp(2 * connection.resend_interval, first_resend, longest_resend);
    connection.resend = now + connection.resend_interval;
    next_timer_ = std::min(next_timer_, connection.resend);
}

bool RcInitiator::post(Connection& connection, Slot slot) {
    const Copy& copy = copies_[slot];
    ibv_sge element{copy.lease->address_of(copy.request.local.bytes.data()),
                    static_cast<std::uint32_t>(copy.request.local.bytes.size()), copy.lease->local};
    ibv_send_wr work{.wr_id = slot,
                     .sg_list = &element,
                     .num_sge = 1,
                     .opcode = copy.request.opcode,
                     .send_flags = IBV_SEND_SIGNALED};
    work.imm_data = htobe32(copy.request.immediate);
    work.wr.rdma = {copy.request.remote.address, remote_key_of(copy.request.remote.key)};

    // Soft-RoCE reports success for a read that is refused half-way (check_ack in Linux 6.1's rxe_comp.c).
    // But it stops the queue pair, so an empty write behind the read gives the true result.
    ibv_send_wr check{.wr_id = slot, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    if (work.opcode == IBV_WR_RDMA_READ && port_.is_software()) {
        work.send_flags = 0;
        work.next = &check;
    }
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(connection.pair.get(), &work, &refused) == 0;
}

void RcInitiator::expect_progress(Connection& connection) {
    connection.last_progress = read_clock();
    connection.silence = {};
    connection.resend_interval = longest_resend;
    connection.resend = connection.copies.empty() ? never : connection.last_progress + longest_resend;
    next_timer_ = std::min(next_timer_, connection.resend);
}

std::span<const driver::RdmaResult> RcInitiator::advance() {
    // Reap before the timers, so that a long gap between polls is not taken for a stall. Reap after them
    // too, so that no completion refers to a slot that is freed below.
    const Time now = read_clock();
    reap();
    if (now >= next_timer_ || port_.has_failed()) {
        run_timers(now);
        reap();
    }

    results_.clear();
    for (const Slot slot : ended_) {
        results_.push_back({copies_[slot].request.cookie, copies_[slot].succeeded});
        free_slots_.push_back(slot);
    }
    ended_.clear();
    return results_;
}

void RcInitiator::reap() {
    std::array<ibv_wc, 16> ended;
    for (int count = 0; (count = ibv_poll_cq(completions_.get(), ended.size(), ended.data())) > 0;) {
        for (const ibv_wc& completion : std::span(ended).first(count)) on_completion(completion);
    }
}

void RcInitiator::run_timers(Time now) {
    next_timer_ = never;
    for (auto next = connections_.begin(); next != connections_.end();) {
        auto& [route, connection] = *next++;
        if (port_.has_failed()) {
            close(route, "the port has failed");
        } else if (now >= connection.resend) {
            on_timeout(route, connection, now);
        } else {
            next_timer_ = std::min(next_timer_, connection.resend);
        }
    }
    while (!lingering_.empty() && lingering_.front().until <= now) {
        const Handshake expired = lingering_.front().connection;
        end_lingering(expired);
    }
    if (!lingering_.empty()) next_timer_ = std::min(next_timer_, lingering_.front().until);
}

void RcInitiator::on_timeout(Route route, Connection& connection, Time now) {
    connection.silence += connection.resend_interval;
    if (connection.silence > longest_resend && !port_.check()) return close(route, "the port has failed");

    // The peer's process may be stopped while its NIC works. So an established connection is left to this
    // NIC's retry limit, except on Soft-RoCE, which has none.
    if (connection.silence >= silence_limit && (!connection.established || port_.is_software())) {
        backoff_.pause_until_answered(route, connection.request, now);
        return close(route, "the peer does not answer");
    }
    if (connection.established && now - connection.last_progress >= stall_limit) {
        backoff_.pause_until_answered(route, connection.request, now);
        return close(route, "it stalled");
    }
    send_request(route, connection, now);
}

void RcInitiator::on_completion(const ibv_wc& completion) {
    const Slot slot = completion.wr_id;
    const Copy& copy = copies_[slot];
    if (!copy.lease) return;
    if (completion.status != IBV_WC_SUCCESS) return on_error(copy.route, completion.status);

    backoff_.forget(copy.route);
    (copy.request.opcode == IBV_WR_RDMA_READ ? bytes_read_ : bytes_written_) +=
        copy.request.local.bytes.size();
    Connection& connection = connections_.at(copy.route);
    std::erase(connection.copies, slot);
    expect_progress(connection);
    end(slot, true);
}

void RcInitiator::on_error(Route route, ibv_wc_status status) {
    const Handshake request = connections_.at(route).request;
    const bool is_port_up = port_.check();
    if (is_port_up && (status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR)) {
        backoff_.pause_until_answered(route, request, read_clock());
    }
    close(route, ibv_wc_status_str(status));
    if (status == IBV_WC_REM_ACCESS_ERR) end_lingering(request);  // It stops the responder's queue pair too.
}

void RcInitiator::end(Slot slot, bool succeeded) {
    copies_[slot].lease.reset();
    copies_[slot].succeeded = succeeded;
    ended_.push_back(slot);
}

void RcInitiator::close(Route route, const char* cause) {
    Connection& connection = connections_.at(route);
    try_to_grow([&] {
        logf(LogLevel::debug, "{}: the RC connection to {} ends with {} copies, because: {}", port_.label(),
             to_string(sender_.remote(route).gid), connection.copies.size(), cause);
    });
    connection.pair.reset();
    send_handshake(sender_, route, connection.request.as(Handshake::close));

    const Time until = read_clock() + packet_lifetime;
    for (const Slot slot : connection.copies) {
        if (connection.established && copies_[slot].request.opcode != IBV_WR_RDMA_READ) {
            copies_[slot].lease.reset();
            lingering_.push_back({slot, connection.request, until});
            next_timer_ = std::min(next_timer_, until);
        } else {
            end(slot, false);
        }
    }
    failed_copies_ += connection.copies.size();
    connections_.erase(route);
}

void RcInitiator::end_lingering(const Handshake& closed) {
    const auto is_over = [&](const Lingering& write) { return write.connection.is_about(closed); };
    for (const Lingering& write : lingering_) {
        if (is_over(write)) end(write.slot, false);
    }
    std::erase_if(lingering_, is_over);
}

}  // namespace braid::verbs
