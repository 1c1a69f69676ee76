// How a formation starts and ends.

#include "group/formation.hpp"

#include <utility>

namespace braid::group {

void Formation::construct(const std::vector<Address>& contacts, Ticket self, Options options, Done done) {
    for (const Address& contact : contacts) {
        const std::size_t rank = next_rank_++;
        table_[rank] = {.member = {.contact = contact}, .rank = rank};
    }
    ticket_ = self;
    table_[self].member = context_.self;
    accept(std::move(options), std::move(done));
}

void Formation::host(const std::vector<Address>& guests, std::uint64_t invitation_key, Options options,
                     Done done) {
    invitation_key_ = invitation_key;
    options_ = std::move(options);
    deadline_ = after(context_.now, options_.timeout);
    waiters_.push_back(std::move(done));
    table_[ticket_] = {.member = context_.self, .rank = next_rank_++, .stage = MemberState::Stage::agreed};
    add_guests(guests, options_.answer_timeout);
    advance();
}

void Formation::accept(Options options, Done done) {
    const bool is_first = !is_accepted();
    waiters_.push_back(std::move(done));
    deadline_ = std::min(deadline_, after(context_.now, options.timeout));
    if (!options_.handler) options_ = std::move(options);
    if (is_first) on_new_leader();
    advance();
}

void Formation::on_message(const Message& message) {
    const Kind kind = message.kind;
    if (kind == Kind::invite) return on_second_invitation(message);

    const MemberState* sender = state_of(message);
    if (sender != nullptr && sender->is_gone()) return reject(message);

    // These may come from anyone: this process may not have the roster that lists their sender.
    if (kind == Kind::dismiss && message.outcome != Outcome::left) {
        if (message.subject == ticket_) withdraw(exclusion(message.outcome));
        return;
    }
    if (message.formed) {
        const bool holds_that_roster = !proposal_.empty() && message.roster_id == roster_id_;
        return holds_that_roster ? commit() : withdraw(exclusion());
    }
    if (kind == Kind::call) return on_call(message);
    if (kind == Kind::join && !leads()) {
        unanswered_[message.from.ticket] = message;
        return;
    }

    if (sender == nullptr) return reject(message);
    if (kind == Kind::quit) {
        lose(message.from.ticket, message.outcome, "");
    } else if (leads()) {
        on_follower(message);
    } else if (message.from.ticket == table_.leader()) {
        on_leader(message);
    }
    advance();
}

void Formation::on_found(Ticket ticket, const Address& contact) {
    MemberState* state = table_.find(ticket);
    if (state == nullptr || state->is_gone() || state->is_reachable()) return;
    state->member.contact = contact;
    if (leads()) return send_call(ticket);
    if (ticket == table_.leader()) on_new_leader();
}

void Formation::lose(Ticket ticket, Outcome outcome, const std::string& cause) {
    const bool was_leader = ticket == table_.leader();
    table_.mark_gone(ticket, outcome, cause);
    if (!table_.leader()) {
        const std::string inviter = table_[ticket].member.contact.to_string();
        std::string message = "the inviter to group '" + name_ + "' at " + inviter + " failed";
        if (!cause.empty()) message += ": " + cause;
        return end(Kind::abort, {Outcome::leader_failed, message});
    }
    if (was_leader) return on_new_leader();
    if (leads() && !has_inherited_proposal_) retract();
}

void Formation::hold(Roster proposal) {
    proposal_ = std::move(proposal);
    roster_id_ = identify(proposal_);
}

void Formation::commit() {
    formed_ = true;
    table_.adopt(proposal_);
    if (leads()) send_to_all({.kind = Kind::commit});
    Ending ending{.group = id_, .name = name_, .rank = table_[ticket_].rank};
    for (const RosterEntry& entry : proposal_) ending.members.push_back(entry.member);
    conclude(ending, Kind::quit);
}

void Formation::give_up(const Result& result) {
    Result explained = result;
    if (result.outcome == Outcome::timed_out) explained.message += describe_awaited();
    send_to_all({.kind = Kind::abort, .outcome = explained.outcome, .text = explained.message});
    end(Kind::abort, explained);
}

void Formation::withdraw(const Result& result) {
    report({.kind = Kind::quit, .outcome = result.outcome});
    end(Kind::quit, result);
}

void Formation::close() {
    end(Kind::quit, {Outcome::closed, "the Process was destroyed before group '" + name_ + "' had formed"});
}

void Formation::end(Kind answer, const Result& result) {
    conclude({.result = result}, answer);
}

void Formation::conclude(const Ending& ending, Kind answer) {
    for (const DeferredRefusal& refusal : deferred_refusals_)
        context_.network.send(refusal.to, refusal.message);
    for (Done& done : std::exchange(waiters_, {})) context_.finish(std::move(done), ending);
    final_state_ = {ticket_, answer, ending.result, formed_, roster_id_};
}

}  // namespace braid::group
