// The leader's part in a formation.

#include "group/formation.hpp"

namespace braid::group {

using Stage = Place::Stage;

void Formation::take_over() {
    is_heir_ = !proposal_.empty();
    for (auto& [ticket, place] : seating_) {
        place.stage = ticket == ticket_ ? Stage::agreed : Stage::awaited;
        if (ticket == ticket_ || place.is_gone()) continue;
        if (!is_heir_) place.answer_by = after(context_.now, options_.answer_timeout);
        summon(ticket);
    }
}

void Formation::summon(Ticket ticket) {
    const Place& place = seating_[ticket];
    if (!place.is_reachable()) return context_.directory.look_up(id_, ticket);
    send(place.member.contact, {.kind = Kind::call, .subject = ticket});
}

void Formation::extend(const std::vector<Address>& guests, const Options& options, Done done) {
    if (is_heir_) {
        return context_.fail(std::move(done), Outcome::busy,
                             "the members of group '" + name_ + "' are settled already");
    }
    if (seating_.present() + guests.size() > max_members) {
        return context_.fail(std::move(done), Outcome::invalid_argument,
                             "group '" + name_ + "' would have too many members");
    }
    waiters_.push_back(std::move(done));
    party_ = 0;
    retract();
    seat_guests(guests, std::min(options.timeout, options.answer_timeout));
    advance();
}

void Formation::seat_guests(const std::vector<Address>& guests, Timeout answer_timeout) {
    for (const Address& guest : guests) {
        if (!seating_.holders_of(guest).empty()) continue;
        const Ticket ticket = first_guest_of(ticket_) + guests_++;
        seating_[ticket] = {.member = {.contact = guest},
                            .rank = vacancy_ ? *vacancy_ : next_rank_++,
                            .answer_by = after(context_.now, answer_timeout)};
        vacancy_.reset();
        send(guest, {.kind = Kind::invite, .subject = ticket, .number = party_, .text = name_});
    }
}

void Formation::on_follower(const Message& message) {
    Place& place = seating_[message.from.ticket];
    if (message.kind == Kind::join && place.stage == Stage::awaited) {
        place.stage = Stage::joined;
        place.answer_by = never;
        context_.network.watch(place.member.contact);
        if (!is_heir_) announce(describe(place));
    } else if (message.kind == Kind::agree && has_proposed_ && message.number == round_) {
        place.stage = Stage::agreed;
    } else if (message.kind == Kind::abort) {
        send_to_all(message);
        end(Kind::abort, {message.outcome, message.text});
    }
}

void Formation::retract() {
    has_proposed_ = false;
    hold({});
}

void Formation::advance() {
    if (epitaph_ || !leads()) return;
    if (!is_heir_ && !settle_failures()) return;
    if (!has_proposed_ && seating_.all_reached(Stage::joined)) propose();
    if (has_proposed_ && seating_.all_reached(Stage::agreed)) commit();
}

void Formation::propose() {
    if (!is_heir_) hold(seating_.roster());
    has_proposed_ = true;
    for (auto& [ticket, place] : seating_) {
        if (ticket != ticket_) place.stage = Stage::joined;
    }
    send_to_all({.kind = Kind::propose, .number = ++round_, .roster = proposal_});
}

Time Formation::deadline() const {
    Time earliest = deadline_;
    if (!leads()) return earliest;
    for (const auto& [ticket, place] : seating_) {
        if (!place.is_gone()) earliest = std::min(earliest, place.answer_by);
    }
    return earliest;
}

void Formation::on_deadline() {
    if (context_.now >= deadline_) {
        Result result{Outcome::timed_out, "group '" + name_ + "' did not form in time"};
        if (leads() && !is_heir_) return give_up(result);
        result.message += name_the_awaited();
        return withdraw(result);
    }
    for (auto& [ticket, place] : seating_) {
        if (place.is_gone() || context_.now < place.answer_by) continue;
        if (place.is_reachable()) dismiss({place.member, ticket}, Outcome::timed_out);
        lose(ticket, Outcome::timed_out, "it did not answer");
    }
    advance();
}

std::string Formation::name_the_awaited() const {
    if (!leads()) return "; its leader, which knows who is missing, had not settled the members";
    const Stage needed = has_proposed_ ? Stage::agreed : Stage::joined;
    return seating_.name_those([&](const Place& place) { return place.stage < needed; });
}

}  // namespace braid::group
