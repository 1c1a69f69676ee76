#include "verbs/rc_responder.hpp"

#include <cstdlib>

#include "driver/log.hpp"
#include "verbs/rc_signalling.hpp"

namespace braid::verbs {

using driver::Route;
using driver::Window;

RcResponder::RcResponder(const HcaPort& port, UdSender& sender, Registrations& registrations)
    : port_(port),
      sender_(sender),
      registrations_(registrations),
      completions_(make_completion_queue(port, 1, nullptr)) {
    connected_.reserve(port.options().rc);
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

void RcResponder::disconnect(Route route) noexcept {
    if (const auto found = tickets_.find(route); found != tickets_.end()) forget(found->second);
}

void RcResponder::on_request(const Handshake& request) noexcept {
    const auto found = initiators_.find(request.ticket);
    if (found == initiators_.end() || request.qkey != sender_.remote(found->second.route).qkey) {
        ++unknown_tickets_;
        return;
    }
    Initiator& initiator = found->second;
    const auto lead =
        initiator.answer ? static_cast<std::int32_t>(request.attempt - initiator.answer->attempt) : 1;
    if (lead < 0) return;  // A late copy must not replace the connection that followed it.
    if (lead > 0) initiator.answer = admit(initiator, request);
    send_handshake(sender_, initiator.route, *initiator.answer);
    if (initiator.windows == 0 && !initiator.pair) forget(request.ticket);
}

void RcResponder::add_counters(std::map<std::string, std::uint64_t>& counters) const {
    counters["rc_inbound_open"] = connected_.size();
    counters["rc_inbound_made"] = accepted_;
    counters["rc_inbound_evicted"] = evicted_;
    counters["rc_inbound_refused"] = refused_;
    counters["rc_unknown_tickets"] = unknown_tickets_;
}

Ticket RcResponder::ticket_for(Route route) {
    if (const auto known = tickets_.find(route); known != tickets_.end()) return known->second;
    Ticket ticket = arc4random();
    while (initiators_.contains(ticket)) ticket = arc4random();
    initiators_.emplace(ticket, Initiator{.route = route});
    tickets_.emplace(route, ticket);
    return ticket;
}

Handshake RcResponder::admit(Initiator& initiator, const Handshake& request) {
    Handshake answer = request;
    answer.step = Handshake::refuse;
    drop_queue_pair(request.ticket);
    if (!make_room()) {
        ++refused_;
        return answer;
    }

    limit_to(port_, answer);
    answer.first_sequence = arc4random() & Handshake::max_24_bits;
    const RcPeer peer = agreed_peer(sender_.remote(initiator.route), request.queue_pair, answer);
    ibv_qp_cap capacity{.max_send_wr = 1, .max_send_sge = 1};
    QueuePair pair = make_queue_pair(port_, IBV_QPT_RC, completions_.get(), capacity);
    const int error =
        pair ? start_rc(port_, pair.get(), peer, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) : errno;
    if (error != 0) {
        ++refused_;
        log(LogLevel::info, explain(port_.label(), "accept an RC connection", error));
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
    const Ticket oldest = std::ranges::min(connected_, {}, [this](Ticket ticket) {
        const Initiator& initiator = initiators_.at(ticket);
        return std::pair(initiator.windows > 0, initiator.last_use);
    });
    if (initiators_.at(oldest).windows > 0) return false;
    forget(oldest);
    ++evicted_;
    return true;
}

void RcResponder::drop_queue_pair(Ticket ticket) {
    initiators_.at(ticket).pair.reset();
    std::erase(connected_, ticket);
}

void RcResponder::forget(Ticket ticket) {
    drop_queue_pair(ticket);
    tickets_.erase(initiators_.at(ticket).route);
    initiators_.erase(ticket);
}

}  // namespace braid::verbs
