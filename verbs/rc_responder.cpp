#include "verbs/rc_responder.hpp"

#include <cstdlib>

#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "verbs/rc_signalling.hpp"

namespace braid::verbs {
namespace {

using driver::Route;
using driver::Window;

// An initiator has one immediate under way, but may start the next before this end has polled.
constexpr std::uint32_t receives_per_connection = 4;
constexpr std::size_t poll_batch = 16;

// Twice what can be posted: the completions of destroyed queue pairs may remain until the next poll.
unsigned completion_depth(const HcaPort& port) {
    const unsigned wanted = 2 * receives_per_connection * port.options().rc;
    return std::clamp<unsigned>(wanted, 1, port.context().limits().max_cqe);
}

// A receive's id names its route by the ticket, and its queue pair by the attempt.
std::uint64_t receive_id(const Handshake& connection) {
    return std::uint64_t{connection.attempt} << 32 | connection.ticket;
}

int post_receives(ibv_qp* pair, std::uint64_t id, std::uint32_t count) {
    ibv_recv_wr empty{.wr_id = id};
    ibv_recv_wr* refused = nullptr;
    int error = 0;
    for (; count > 0 && error == 0; --count) error = ibv_post_recv(pair, &empty, &refused);
    return error;
}

}  // namespace

RcResponder::RcResponder(const LinkPort& port, const Channel& channel, UdSender& sender,
                         Registrations& registrations, std::uint32_t qkey)
    : port_(port),
      sender_(sender),
      registrations_(registrations),
      qkey_(qkey),
      completions_(make_completion_queue(port, completion_depth(port), channel.get())) {
    connected_.reserve(port.options().rc);
    immediates_.reserve(completion_depth(port) + poll_batch);
}

std::optional<Window> RcResponder::expose(Route route, driver::LocalBuffer buffer,
                                          driver::Access access) noexcept {
    std::optional<Window> window = registrations_.expose(buffer, access);
    if (!window) return std::nullopt;
    try {
        const Ticket ticket = ticket_for(route);
        Initiator& initiator = initiators_.at(ticket);
        ++initiator.windows;
        initiator.last_use = ++uses_;
        window->key = window_key(ticket, window->key);
        return window;
    } catch (const std::bad_alloc&) {
        registrations_.revoke(*window, driver::Revocation::finished, 0);
        return std::nullopt;
    }
}

bool RcResponder::revoke(const Window& window, driver::Revocation why, std::uint64_t cookie) noexcept {
    const auto found = initiators_.find(ticket_of(window.key));
    if (found != initiators_.end() && --found->second.windows == 0 && !found->second.pair)
        forget(found->first);
    return registrations_.revoke(window, why, cookie);
}

bool RcResponder::accept_immediates(Route route) noexcept {
    needs_poll_ = true;
    return try_to_grow([&] { taking_immediates_.insert(route); });
}

void RcResponder::disconnect(Route route) noexcept {
    taking_immediates_.erase(route);
    const auto found = tickets_.find(route);
    if (found == tickets_.end()) return;
    initiators_.at(found->second).windows = 0;
    close(found->second);
}

void RcResponder::on_handshake(const Handshake& asked) noexcept {
    needs_poll_ = true;  // A probe may be about a queue pair that has failed.
    const auto found = initiators_.find(asked.ticket);
    if (found == initiators_.end() || asked.qkey != sender_.remote(found->second.route).qkey) {
        if (asked.step == Handshake::request) ++unknown_tickets_;
        const std::optional<Route> route = sender_.find_route(asked.qkey);
        if (route) send_handshake(sender_, *route, asked.as(Handshake::closed));
        return;
    }
    Initiator& initiator = found->second;
    const auto lead =
        initiator.answer ? static_cast<std::int32_t>(asked.attempt - initiator.answer->attempt) : 1;
    // A delayed handshake of an earlier attempt must not affect the present connection.
    if (lead < 0) return send_handshake(sender_, initiator.route, asked.as(Handshake::closed));
    if (asked.step == Handshake::close) {
        initiator.answer = asked;
        return close(asked.ticket);
    }
    if (lead > 0) initiator.answer = admit(initiator, asked);
    send_handshake(sender_, initiator.route, *initiator.answer);
    if (initiator.windows == 0 && !initiator.pair) forget(asked.ticket);
}

std::span<const driver::Immediate> RcResponder::poll() noexcept {
    needs_poll_ = !taking_immediates_.empty();
    immediates_.clear();
    std::array<ibv_wc, poll_batch> ended;
    for (std::size_t seen = 0; seen + poll_batch <= most_immediates(); seen += poll_batch) {
        const int count = std::max(ibv_poll_cq(completions_.get(), poll_batch, ended.data()), 0);
        for (const ibv_wc& completion : std::span(ended).first(count)) on_completion(completion);
        if (count < static_cast<int>(poll_batch)) break;
    }
    return immediates_;
}

void RcResponder::arm() noexcept {
    if (!taking_immediates_.empty()) ibv_req_notify_cq(completions_.get(), 0);
}

void RcResponder::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["rc_inbound_open"] = connected_.size();
    counters["rc_inbound_made"] = accepted_;
    counters["rc_inbound_evicted"] = evicted_;
    counters["rc_inbound_refused"] = refused_;
    counters["rc_unknown_tickets"] = unknown_tickets_;
    counters["rc_immediates_received"] = immediates_received_;
}

Ticket RcResponder::ticket_for(Route route) {
    if (const auto known = tickets_.find(route); known != tickets_.end()) return known->second;
    Ticket ticket = arc4random();
    while (initiators_.contains(ticket)) ticket = arc4random();
    initiators_.emplace(ticket, Initiator{.route = route});
    if (try_to_grow([&] { tickets_.emplace(route, ticket); })) return ticket;
    initiators_.erase(ticket);
    throw std::bad_alloc();
}

Handshake RcResponder::admit(Initiator& initiator, const Handshake& request) {
    Handshake answer = request.as(Handshake::refuse);
    drop_queue_pair(request.ticket);
    if (!make_room()) {
        logf(refused_++ == 0 ? LogLevel::warn : LogLevel::debug,
             "{}: all {} RC queue pairs for peers are in use, so some peers' data goes as packets; "
             "allow more with the option rc in BRAID_DEVICES",
             port_.label(), port_.options().rc);
        return answer;
    }

    limit_to(port_, answer);
    answer.first_sequence = arc4random() & Handshake::max_24_bits;
    const RcPeer peer = agreed_peer(sender_.remote(initiator.route), request.queue_pair, answer);
    ibv_qp_cap capacity{
        .max_send_wr = 1, .max_recv_wr = receives_per_connection, .max_send_sge = 1, .max_recv_sge = 1};
    QueuePair pair = make_queue_pair(port_, IBV_QPT_RC, completions_.get(), capacity);
    int error =
        pair ? start_rc(port_, pair.get(), peer, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) : errno;
    if (error == 0) error = post_receives(pair.get(), receive_id(request), receives_per_connection);
    if (error != 0) {
        ++refused_;
        log_failure(LogLevel::info, port_.label(), "accept an RC connection", error);
        return answer;
    }

    answer.step = Handshake::accept;
    answer.queue_pair = pair->qp_num;
    initiator.pair = std::move(pair);
    connected_.push_back(request.ticket);
    ++accepted_;
    return answer;
}

bool RcResponder::make_room() {
    if (connected_.size() < port_.options().rc) return true;
    if (connected_.empty() || !evictions_.take(std::chrono::steady_clock::now())) return false;
    const Ticket oldest = std::ranges::min(connected_, {}, [this](Ticket ticket) {
        const Initiator& initiator = initiators_.at(ticket);
        return std::pair(initiator.windows > 0, initiator.last_use);
    });
    Initiator& initiator = initiators_.at(oldest);
    if (initiator.windows == 0) {
        close(oldest);
        ++evicted_;
        return true;
    }
    // A one-sided region's window stays open, and only the initiator knows whether it is in use. So
    // initiators are asked in turn to close their connection, which makes room for a later request.
    Handshake reclaim = initiator.answer->as(Handshake::reclaim);
    reclaim.qkey = qkey_;
    send_handshake(sender_, initiator.route, reclaim);
    initiator.last_use = ++uses_;
    return false;
}

void RcResponder::on_completion(const ibv_wc& completion) {
    const auto ticket = static_cast<Ticket>(completion.wr_id);
    const auto found = initiators_.find(ticket);
    if (found == initiators_.end()) return;
    const Initiator& initiator = found->second;
    const bool succeeded = completion.status == IBV_WC_SUCCESS;
    if (succeeded && completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM &&
        taking_immediates_.contains(initiator.route)) {
        immediates_.push_back(
            {sender_.owner(initiator.route), be32toh(completion.imm_data), completion.byte_len});
        ++immediates_received_;
    }
    if (!initiator.pair || completion.wr_id != receive_id(*initiator.answer)) return;
    if (!succeeded || post_receives(initiator.pair.get(), completion.wr_id, 1) != 0) close(ticket);
}

// Ends the connection and tells the initiator. The ticket stays while it has windows.
void RcResponder::close(Ticket ticket) {
    drop_queue_pair(ticket);
    Initiator& initiator = initiators_.at(ticket);
    if (initiator.answer) {
        initiator.answer->step = Handshake::closed;
        send_handshake(sender_, initiator.route, *initiator.answer);
    }
    if (initiator.windows == 0) forget(ticket);
}

void RcResponder::drop_queue_pair(Ticket ticket) {
    initiators_.at(ticket).pair.reset();
    std::erase(connected_, ticket);
}

void RcResponder::forget(Ticket ticket) {
    tickets_.erase(initiators_.at(ticket).route);
    initiators_.erase(ticket);
}

}  // namespace braid::verbs
