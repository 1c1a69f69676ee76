// How a formation starts and ends.

#include "group/formation.hpp"

#include <utility>

namespace braid::group {

void Formation::construct(const std::vector<Address>& contacts, Ticket self, Options options, Done done) {
    for (const Address& contact : contacts) {
        const std::size_t rank = next_rank_++;
        seating_[rank] = {.member = {.contact = contact}, .rank = rank};
    }
    ticket_ = self;
    seating_[self].member = context_.self;
    accept(std::move(options), std::move(done));
}

void Formation::host(const std::vector<Address>& guests, std::uint64_t party, Options options, Done done) {
    party_ = party;
    options_ = std::move(options);
    deadline_ = after(context_.now, options_.timeout);
    waiters_.push_back(std::move(done));
    seating_[ticket_] = {.member = context_.self, .rank = next_rank_++, .stage = Place::Stage::agreed};
    seat_guests(guests, options_.answer_timeout);
    advance();
}

void Formation::accept(Options options, Done done) {
    const bool is_first = !is_accepted();
    waiters_.push_back(std::move(done));
    deadline_ = std::min(deadline_, after(context_.now, options.timeout));
    if (!options_.handler) options_ = std::move(options);
    if (is_first) turn_to_leader();
    advance();
}

void Formation::on_message(const Message& message) {
    const Kind kind = message.kind;
    if (kind == Kind::invite) return on_second_invitation(message);

    const Place* sender = place_of(message);
    if (sender != nullptr && sender->is_gone()) return turn_away(message);

    // These may come from anyone: this process may not know of the roster that seats their sender.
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

    if (sender == nullptr) return turn_away(message);
    if (kind == Kind::quit) {
        lose(message.from.ticket, message.outcome, "");
    } else if (leads()) {
        on_follower(message);
    } else if (message.from.ticket == seating_.leader()) {
        on_leader(message);
    }
    advance();
}

void Formation::on_found(Ticket ticket, const Address& contact) {
    Place* place = seating_.find(ticket);
    if (place == nullptr || place->is_gone() || place->is_reachable()) return;
    place->member.contact = contact;
    if (leads()) return summon(ticket);
    if (ticket == seating_.leader()) turn_to_leader();
}

void Formation::lose(Ticket ticket, Outcome fate, const std::string& cause) {
    const bool was_leader = ticket == seating_.leader();
    seating_.mark_gone(ticket, fate, cause);
    if (!seating_.leader()) {
        const std::string inviter = seating_[ticket].member.contact.to_string();
        std::string message = "the inviter to group '" + name_ + "' at " + inviter + " failed";
        if (!cause.empty()) message += ": " + cause;
        return end(Kind::abort, {Outcome::leader_failed, message});
    }
    if (was_leader) return turn_to_leader();
    if (leads() && !is_heir_) retract();
}

void Formation::hold(Roster proposal) {
    proposal_ = std::move(proposal);
    roster_id_ = identify(proposal_);
}

void Formation::commit() {
    formed_ = true;
    seating_.adopt(proposal_);
    if (leads()) send_to_all({.kind = Kind::commit});
    Ending ending{.group = id_, .name = name_, .rank = seating_[ticket_].rank};
    for (const Seat& seat : proposal_) ending.members.push_back(seat.member);
    conclude(ending, Kind::quit);
}

void Formation::give_up(const Result& result) {
    Result explained = result;
    if (result.outcome == Outcome::timed_out) explained.message += name_the_awaited();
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
    for (const Regret& regret : regrets_) context_.network.send(regret.to, regret.message);
    for (Done& done : std::exchange(waiters_, {})) context_.finish(std::move(done), ending);
    epitaph_ = {ticket_, answer, ending.result, formed_, roster_id_};
}

}  // namespace braid::group
