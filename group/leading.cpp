// The leader's part in a formation.

#include "group/formation.hpp"

namespace braid::group {

using Stage = MemberState::Stage;

void Formation::take_over() {
    has_inherited_proposal_ = !proposal_.empty();
    for (auto& [ticket, state] : table_) {
        state.stage = ticket == ticket_ ? Stage::agreed : Stage::awaited;
        if (ticket == ticket_ || state.is_gone()) continue;
        if (!has_inherited_proposal_) state.answer_by = after(context_.now, options_.answer_timeout);
        send_call(ticket);
    }
}

void Formation::send_call(Ticket ticket) {
    const MemberState& state = table_[ticket];
    if (!state.is_reachable()) return context_.directory.look_up(id_, ticket);
    send(state.member.contact, {.kind = Kind::call, .subject = ticket});
}

void Formation::extend(const std::vector<Address>& guests, const Options& options, Done done) {
    if (has_inherited_proposal_) {
        return context_.fail(std::move(done), Outcome::busy,
                             "the members of group '" + name_ + "' are fixed already");
    }
    if (table_.present() + guests.size() > max_members) {
        return context_.fail(std::move(done), Outcome::invalid_argument,
                             "group '" + name_ + "' would have too many members");
    }
    waiters_.push_back(std::move(done));
    invitation_key_ = 0;
    retract();
    add_guests(guests, std::min(options.timeout, options.answer_timeout));
    advance();
}

void Formation::add_guests(const std::vector<Address>& guests, Timeout answer_timeout) {
    for (const Address& guest : guests) {
        if (!table_.tickets_of(guest).empty()) continue;
        const Ticket ticket = first_guest_of(ticket_) + guests_++;
        table_[ticket] = {.member = {.contact = guest},
                          .rank = vacancy_ ? *vacancy_ : next_rank_++,
                          .answer_by = after(context_.now, answer_timeout)};
        vacancy_.reset();
        send(guest, {.kind = Kind::invite, .subject = ticket, .number = invitation_key_, .text = name_});
    }
}

void Formation::on_follower(const Message& message) {
    MemberState& state = table_[message.from.ticket];
    if (message.kind == Kind::join && state.stage == Stage::awaited) {
        state.stage = Stage::joined;
        state.answer_by = never;
        context_.network.watch(state.member.contact);
        if (!has_inherited_proposal_) announce(describe(state));
    } else if (message.kind == Kind::agree && has_proposed_ && message.number == round_) {
        state.stage = Stage::agreed;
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
    if (final_state_ || !leads()) return;
    if (!has_inherited_proposal_ && !handle_failures()) return;
    if (!has_proposed_ && table_.all_reached(Stage::joined)) propose();
    if (has_proposed_ && table_.all_reached(Stage::agreed)) commit();
}

void Formation::propose() {
    if (!has_inherited_proposal_) hold(table_.roster());
    has_proposed_ = true;
    for (auto& [ticket, state] : table_) {
        if (ticket != ticket_) state.stage = Stage::joined;
    }
    send_to_all({.kind = Kind::propose, .number = ++round_, .roster = proposal_});
}

Time Formation::deadline() const {
    Time earliest = deadline_;
    if (!leads()) return earliest;
    for (const auto& [ticket, state] : table_) {
        if (!state.is_gone()) earliest = std::min(earliest, state.answer_by);
    }
    return earliest;
}

void Formation::on_deadline() {
    if (context_.now >= deadline_) {
        Result result{Outcome::timed_out, "group '" + name_ + "' did not form in time"};
        if (leads() && !has_inherited_proposal_) return give_up(result);
        result.message += describe_awaited();
        return withdraw(result);
    }
    for (auto& [ticket, state] : table_) {
        if (state.is_gone() || context_.now < state.answer_by) continue;
        if (state.is_reachable()) dismiss({state.member, ticket}, Outcome::timed_out);
        lose(ticket, Outcome::timed_out, "it did not answer");
    }
    advance();
}

std::string Formation::describe_awaited() const {
    if (!leads()) return "; its leader, which knows who is missing, had not fixed the members";
    const Stage needed = has_proposed_ ? Stage::agreed : Stage::joined;
    return table_.describe_missing([&](const MemberState& state) { return state.stage < needed; });
}

}  // namespace braid::group
