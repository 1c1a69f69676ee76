// A follower's part in a formation.

#include "group/formation.hpp"

namespace braid::group {

void Formation::follow(const Message& invitation) {
    id_ = invitation.group;
    party_ = invitation.number;
    ticket_ = invitation.subject;
    hold({});
    seating_ = {};
    seating_[invitation.from.ticket] = {.member = invitation.from.member};
    turn_to_leader();
}

void Formation::decline() {
    if (!is_accepted()) withdraw({Outcome::declined, "the invitation to group '" + name_ + "' was declined"});
}

void Formation::on_crossing(const Message& invitation) {
    const Address& leader = seating_[*seating_.leader()].member.contact;
    const Address& rival = invitation.from.member.contact;
    if (ByBytes{}(home_of(leader), home_of(rival))) {
        regrets_.push_back({{rival}, refusal_of(invitation)});
        return;
    }
    const Message regret{.kind = leads() ? Kind::abort : Kind::quit,
                         .outcome = Outcome::declined,
                         .text = "the invitation to group '" + name_ + "' gave way to one that crossed it"};
    regrets_.push_back({others(), sign(regret)});
    follow(invitation);
}

// A leader that gathers afresh may invite the same guest as the last one. Any other would seat it twice.
void Formation::on_second_invitation(const Message& invitation) {
    const Place* inviter = place_of(invitation);
    const bool may_lead = inviter != nullptr ? !inviter->is_gone() : proposal_.empty();
    const bool is_new_leader = may_lead && first_guest_of(invitation.from.ticket) > ticket_;
    if (is_guest(ticket_) && is_new_leader) return follow(invitation);
    context_.send(invitation.from.member.contact, refusal_of(invitation));
}

Message Formation::refusal_of(const Message& offer) const {
    const Seat offered{context_.self, offer.subject};
    return {.kind = Kind::quit, .outcome = Outcome::declined, .group = offer.group, .from = offered};
}

void Formation::turn_to_leader() {
    if (leads()) return take_over();
    const Ticket leader = *seating_.leader();
    if (!seating_[leader].is_reachable()) return context_.directory.look_up(id_, leader);
    if (is_accepted()) return report({.kind = Kind::join});
    context_.network.watch(seating_[leader].member.contact);
}

void Formation::on_call(const Message& call) {
    const Seat& caller = call.from;
    if (call.subject != ticket_) return context_.send(caller.member.contact, refusal_of(call));
    if (caller.ticket >= ticket_) return;
    const bool knows_only_inviter = seating_.find(ticket_) == nullptr;
    if (knows_only_inviter && caller.ticket > *seating_.leader()) {
        seating_[caller.ticket] = {.member = caller.member};
    }
    if (place_of(call) == nullptr) return turn_away(call);

    // It would not call unless all before it were gone.
    while (seating_.leader() != caller.ticket) {
        seating_.mark_gone(*seating_.leader(), Outcome::member_failed, "");
    }
    turn_to_leader();
}

void Formation::on_leader(const Message& message) {
    if (message.kind == Kind::propose) on_proposal(message);
    if (message.kind == Kind::abort) end(Kind::abort, {message.outcome, message.text});
}

void Formation::on_proposal(const Message& message) {
    const auto lists = [&](const Seat& seat) { return std::ranges::count(message.roster, seat) == 1; };
    if (!is_accepted() || !lists({context_.self, ticket_}) || !lists(message.from)) return;
    hold(message.roster);
    seating_.adopt(proposal_);
    // An heir's roster still lists the leaders before it.
    while (seating_.leader() != message.from.ticket) {
        seating_.mark_gone(*seating_.leader(), Outcome::member_failed, "");
    }
    report({.kind = Kind::agree, .number = message.number});
}

}  // namespace braid::group
