#include "group/activity.hpp"

namespace braid::group {

void Activity::on_lost(const Address& contact, const std::string& cause) {
    for (const Ticket ticket : seating_.holders_of(contact)) {
        if (ticket != ticket_ && !epitaph_) lose(ticket, Outcome::member_failed, cause);
    }
    advance();
}

// To blame the other in turn would split the group in two.
void Activity::on_written_off(const Address& contact) {
    if (!seating_.holders_of(contact).empty()) withdraw(exclusion());
}

Message Activity::sign(Message message) const {
    message.group = id_;
    message.from = {context_.self, ticket_};
    message.roster_id = roster_id_;
    message.formed = formed_;
    return message;
}

void Activity::send(const Address& to, Message message) {
    context_.send(to, sign(std::move(message)));
}

void Activity::send_to_all(Message message) {
    context_.network.send(others(), sign(std::move(message)));
}

void Activity::report(Message message) {
    if (leads()) return send_to_all(std::move(message));
    const Place& leader = seating_[*seating_.leader()];
    if (leader.is_reachable()) send(leader.member.contact, std::move(message));
}

void Activity::dismiss(const Seat& seat, Outcome outcome) {
    send(seat.member.contact, {.kind = Kind::dismiss, .outcome = outcome, .subject = seat.ticket});
}

void Activity::turn_away(const Message& message) {
    if (message.needs_answer()) dismiss(message.from, Outcome::excluded);
}

std::vector<Address> Activity::others() const {
    std::vector<Address> contacts;
    for (const auto& [ticket, place] : seating_) {
        if (ticket != ticket_ && place.is_reachable()) contacts.push_back(place.member.contact);
    }
    return contacts;
}

Place* Activity::place_of(const Message& message) {
    return message.from.ticket == ticket_ ? nullptr : seating_.recognize(message.from);
}

Result Activity::exclusion(Outcome outcome) const {
    return {outcome, "group '" + name_ + "' went on without this process, which had not answered in time"};
}

Event Activity::describe(const Place& place) const {
    Event event = event_about(name_, place.rank, place.member, place.fate, place.cause);
    event.forming = !formed_;
    return event;
}

void Activity::announce(const Event& event) {
    if (!options_.notify || !options_.handler) return;
    context_.upcalls.emplace_back([self = shared_from_this(), event] {
        if (!self->silenced_) run_guarded([&] { self->options_.handler(event); });
    });
}

bool Activity::settle_failures() {
    if (asking_) return false;
    const std::optional<Ticket> ticket = seating_.unexcused();
    if (!ticket) return true;

    const Place& place = seating_[*ticket];
    const Event event = describe(place);
    const Result failure{event.kind == Event::Kind::failed ? Outcome::member_failed : place.fate,
                         event.message};
    if (options_.handler) {
        asking_ = true;
        context_.upcalls.emplace_back(
            [self = shared_from_this(), lost = *ticket, event, failure] { self->ask(lost, event, failure); });
    } else {
        give_up(failure);
    }
    return false;
}

void Activity::ask(Ticket ticket, const Event& event, const Result& failure) {
    // A crossing invitation may have taken the lead from this process meanwhile.
    const auto is_moot = [&] { return epitaph_ || (event.forming && !leads()); };
    Verdict verdict = Verdict::cannot_handle;  // Also if the handler throws.
    vacancy_ = event.rank;
    if (!is_moot()) run_guarded([&] { verdict = options_.handler(event); });
    vacancy_.reset();
    asking_ = false;
    if (is_moot()) return;

    silenced_ = verdict == Verdict::cannot_handle;
    if (silenced_) return give_up(failure);
    seating_.excuse(ticket);
    advance();
}

}  // namespace braid::group
