// Which way a connection's handshake takes, and how it finds another if that one stays silent.
//
// Over IP the end that opens decides: the other answers wherever the latest hello asks. An opener that hears
// nothing sends probes from its other addresses. It moves only if those are answered for a while and its
// hellos are not, since a peer that has just started or woken answers on every way at once.

#include "datapath/net/connection.hpp"
#include "datapath/net/connector.hpp"
#include "driver/log.hpp"

namespace braid::net {
namespace {

using driver::Family;
using packet::EndpointLink;
using wire::Hello;
using wire::Signal;
using State = Handshake::State;

/// So many more hellos, some 150 ms or more, must go unanswered once another way is known to work.
constexpr int hellos_before_fallback = 4;

}  // namespace

/// The rail to the link that this hello asks for an answer on.
Status Connection::add_return_rail(EndpointLink& arrival, const Hello& hello) {
    const wire::LinkEntry& remote = hello.links[hello.reply_link];
    const Status status = rails_.add(connector_.links().to_answer(arrival, remote.locator), remote);
    if (status == Status::ok && arrival.family() == Family::ip) home_ = remote.locator;
    return status;
}

bool Connection::move_over_ip(EndpointLink& link, const wire::LinkEntry& remote) {
    if (!rails_.move_to(link, remote)) return false;
    home_ = remote.locator;
    return true;
}

/// Makes the network poll this link as if it had a rail. Over IP, the peer may send to a link that has none.
void Connection::receive_on(EndpointLink& link) {
    if (inbound_link_ != no_link) return;
    inbound_link_ = &link - connector_.links().all().data();
    ++*link.inbound;
}

/// For each hello that the timer sends once the first few have gone unanswered.
void Connection::try_other_ways() {
    if (rails_.all()[0].local->family() != Family::ip) {
        rails_.move_to_next_link(connector_.links().all(), home_);
        return;
    }
    if (is_passive_ || handshake_.state() != State::opening) return;
    if (fallback_hellos_ != 0 && fallback_hellos_ <= hellos_before_fallback) ++fallback_hellos_;
    if (!is_time_to_probe()) return;
    for (EndpointLink* link : connector_.links().ways_to(home_, EndpointLinks::Wanted::fallbacks_too)) {
        if (link != rails_.all()[0].local) connector_.probe_from(*link, home_, handshake_.own_token());
    }
}

void Connection::on_probe_answered(EndpointLink& link) {
    const bool is_opening = is_open() && !is_passive_ && handshake_.state() == State::opening;
    if (!is_opening || rails_.all().empty() || &link == rails_.all()[0].local) return;
    if (link.family() == Family::ip && is_time_to_fall_back()) fall_back(link, entry_of_home(home_));
}

/// Notes that another way works. True once the first rail has been silent for long enough since.
bool Connection::is_time_to_fall_back() {
    if (fallback_hellos_ == 0) fallback_hellos_ = 1;
    return fallback_hellos_ > hellos_before_fallback;
}

[[gnu::cold]] void Connection::fall_back(EndpointLink& link, const wire::LinkEntry& remote) {
    const EndpointLink& old_link = *rails_.all()[0].local;
    const driver::Address old_remote{.home = home_};
    if (!move_over_ip(link, remote)) return;
    fallback_hellos_ = 0;
    logf(connector_.level_for_fallback(),
         "{} does not answer {} at {}, so {} at {} and {} are used instead; `braid ping` tells more",
         old_remote, old_link.traits->device, driver::Address{.home = old_link.locator}, link.traits->device,
         driver::Address{.home = link.locator}, driver::Address{.home = remote.locator});
    send_handshake_hello();
}

/// Moves the handshake to the two links that this hello came by. They work, and both ends must pair the
/// other links around the same first rail.
void Connection::follow(EndpointLink& link, const wire::Packet& packet, const Hello& hello) {
    if (hello.signal != Signal::none) return;
    if (link.family() == Family::ip) return follow_over_ip(link, packet, hello);

    const bool is_step = handshake_.state() == State::opening || hello.has(Hello::established);
    // If both ends open at once, the one with the higher token leads.
    const bool is_opener = attempts_ > 0 && attempts_ <= hellos_on_one_link;
    const bool leads = is_opener && packet.header.receiver == 0 && handshake_.own_token() > hello.sender;
    if (is_step && !leads) rails_.move_to(link, hello.links[hello.reply_link]);
}

// An opener keeps to the address that it was given, which a firewall may be set up for.
void Connection::follow_over_ip(EndpointLink& link, const wire::Packet& packet, const Hello& hello) {
    const wire::LinkEntry& remote = hello.links[hello.reply_link];
    if (handshake_.state() != State::opening || remote.locator == home_) return;
    if (is_passive_) {
        move_over_ip(connector_.links().to_answer(link, remote.locator), remote);
    } else if (packet.header.receiver == 0 && is_time_to_fall_back()) {
        // The peer opens too, from another of its addresses, and has not heard this end.
        fall_back(connector_.links().to_answer(link, remote.locator), remote);
    }
}

}  // namespace braid::net
