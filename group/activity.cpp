#include "group/activity.hpp"

namespace braid::group {

void Activity::on_lost(const Address& contact, const std::string& cause) {
    for (const Ticket ticket : table_.tickets_of(contact)) {
        if (ticket != ticket_ && !final_state_) lose(ticket, Outcome::member_failed, cause);
    }
    advance();
}

// If this process counted the other as failed too, the group would split in two.
void Activity::on_reset(const Address& contact) {
    if (!table_.tickets_of(contact).empty()) withdraw(exclusion());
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
    const MemberState& leader = table_[*table_.leader()];
    if (leader.is_reachable()) send(leader.member.contact, std::move(message));
}

void Activity::dismiss(const RosterEntry& entry, Outcome outcome) {
    send(entry.member.contact, {.kind = Kind::dismiss, .outcome = outcome, .subject = entry.ticket});
}

void Activity::reject(const Message& message) {
    if (message.needs_answer()) dismiss(message.from, Outcome::excluded);
}

std::vector<Address> Activity::others() const {
    std::vector<Address> contacts;
    for (const auto& [ticket, state] : table_) {
        if (ticket != ticket_ && state.is_reachable()) contacts.push_back(state.member.contact);
    }
    return contacts;
}

MemberState* Activity::state_of(const Message& message) {
    return message.from.ticket == ticket_ ? nullptr : table_.match_sender(message.from);
}

Result Activity::exclusion(Outcome outcome) const {
    return {outcome, "group '" + name_ + "' went on without this process, which had not answered in time"};
}

Event Activity::describe(const MemberState& state) const {
    Event event = event_about(name_, state.rank, state.member, state.outcome, state.cause);
    event.forming = !formed_;
    return event;
}

void Activity::announce(const Event& event) {
    if (!options_.notify || !options_.handler) return;
    context_.upcalls.emplace_back([self = shared_from_this(), event] {
        if (!self->silenced_) run_guarded([&] { self->options_.handler(event); });
    });
}

bool Activity::handle_failures() {
    if (asking_) return false;
    const std::optional<Ticket> ticket = table_.first_unhandled();
    if (!ticket) return true;

    const MemberState& state = table_[*ticket];
    const Event event = describe(state);
    const Result failure{event.kind == Event::Kind::failed ? Outcome::member_failed : state.outcome,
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
    const auto is_obsolete = [&] { return final_state_ || (event.forming && !leads()); };
    Verdict verdict = Verdict::cannot_handle;  // Also if the handler throws.
    vacancy_ = event.rank;
    if (!is_obsolete()) run_guarded([&] { verdict = options_.handler(event); });
    vacancy_.reset();
    asking_ = false;
    if (is_obsolete()) return;

    silenced_ = verdict == Verdict::cannot_handle;
    if (silenced_) return give_up(failure);
    table_.mark_handled(ticket);
    advance();
}

}  // namespace braid::group
