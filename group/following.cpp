// A follower's part in a formation.

#include "group/formation.hpp"

namespace braid::group {

void Formation::follow(const Message& invitation) {
    id_ = invitation.group;
    invitation_key_ = invitation.number;
    ticket_ = invitation.subject;
    hold({});
    table_ = {};
    table_[invitation.from.ticket] = {.member = invitation.from.member};
    on_new_leader();
}

void Formation::decline() {
    if (!is_accepted()) withdraw({Outcome::declined, "the invitation to group '" + name_ + "' was declined"});
}

void Formation::on_crossing(const Message& invitation) {
    const Address& leader = table_[*table_.leader()].member.contact;
    const Address& rival = invitation.from.member.contact;
    if (ByBytes{}(bare_address_of(leader), bare_address_of(rival))) {
        deferred_refusals_.push_back({{rival}, refusal_of(invitation)});
        return;
    }
    const Message refusal{.kind = leads() ? Kind::abort : Kind::quit,
                          .outcome = Outcome::declined,
                          .text = "the invitation to group '" + name_ + "' gave way to one that crossed it"};
    deferred_refusals_.push_back({others(), sign(refusal)});
    follow(invitation);
}

// A leader that gathers afresh may invite the same guest as the last one. Any other invitation is refused.
void Formation::on_second_invitation(const Message& invitation) {
    const MemberState* inviter = state_of(invitation);
    const bool may_lead = inviter != nullptr ? !inviter->is_gone() : proposal_.empty();
    const bool is_new_leader = may_lead && first_guest_of(invitation.from.ticket) > ticket_;
    if (is_guest(ticket_) && is_new_leader) return follow(invitation);
    context_.send(invitation.from.member.contact, refusal_of(invitation));
}

Message Formation::refusal_of(const Message& offer) const {
    const RosterEntry offered{context_.self, offer.subject};
    return {.kind = Kind::quit, .outcome = Outcome::declined, .group = offer.group, .from = offered};
}

void Formation::on_new_leader() {
    if (leads()) return take_over();
    const Ticket leader = *table_.leader();
    if (!table_[leader].is_reachable()) return context_.directory.look_up(id_, leader);
    if (is_accepted()) return report({.kind = Kind::join});
    context_.network.watch(table_[leader].member.contact);
}

void Formation::on_call(const Message& call) {
    const RosterEntry& caller = call.from;
    if (call.subject != ticket_) return context_.send(caller.member.contact, refusal_of(call));
    if (caller.ticket >= ticket_) return;
    const bool knows_only_inviter = table_.find(ticket_) == nullptr;
    if (knows_only_inviter && caller.ticket > *table_.leader()) {
        table_[caller.ticket] = {.member = caller.member};
    }
    if (state_of(call) == nullptr) return reject(call);

    // A member calls only if all with lower tickets are gone.
    while (table_.leader() != caller.ticket) {
        table_.mark_gone(*table_.leader(), Outcome::member_failed, "");
    }
    on_new_leader();
}

void Formation::on_leader(const Message& message) {
    if (message.kind == Kind::propose) on_proposal(message);
    if (message.kind == Kind::abort) end(Kind::abort, {message.outcome, message.text});
}

void Formation::on_proposal(const Message& message) {
    const auto lists = [&](const RosterEntry& entry) {
        return std::ranges::count(message.roster, entry) == 1;
    };
    if (!is_accepted() || !lists({context_.self, ticket_}) || !lists(message.from)) return;
    hold(message.roster);
    table_.adopt(proposal_);
    // An inherited roster still lists the leaders before it.
    while (table_.leader() != message.from.ticket) {
        table_.mark_gone(*table_.leader(), Outcome::member_failed, "");
    }
    report({.kind = Kind::agree, .number = message.number});
}

}  // namespace braid::group
