#include "group/membership.hpp"

namespace braid::group {
namespace {

/// A member that calls destruct counts as having entered all future barriers.
constexpr std::uint64_t all_barriers = UINT64_MAX;

/// How long a leader waits for its last message to arrive. A member may exit without acknowledging it.
constexpr Timeout linger = std::chrono::seconds(2);

}  // namespace

Membership::Membership(Context& context, const Formation& formation)
    : Activity(context, formation.id(), formation.name()) {
    ticket_ = formation.final_state()->ticket;
    roster_id_ = formation.final_state()->roster_id;
    formed_ = true;
    options_ = formation.options();
    table_ = formation.member_table();
}

void Membership::start() {
    if (!table_.first_unhandled()) return;
    on_new_leader();
    advance();
}

void Membership::begin(Step step, Timeout timeout, Done done) {
    if (step == Step::leave && pending_ && !is_leaving()) {
        finish({Outcome::left, "this process left group '" + name_ + "' while it waited"});
    }
    if (pending_ || (step == Step::barrier && entered() == all_barriers)) {
        return context_.fail(std::move(done), Outcome::busy,
                             "a barrier, leave or destruct of group '" + name_ + "' is under way");
    }
    pending_ = {step, after(context_.now, timeout), std::move(done)};
    if (step == Step::leave) return is_dissolved() ? end_as_left({}) : offer_to_leave();

    entered() = step == Step::destruct ? all_barriers : passed_ + 1;
    if (!leads()) report({.kind = Kind::arrive, .number = entered()});
    advance();
}

void Membership::on_message(const Message& message) {
    const Kind kind = message.kind;
    const bool is_leave = kind == Kind::quit && message.outcome == Outcome::left;
    if (is_leave && message.from.ticket > ticket_) dismiss(message.from, Outcome::left);

    MemberState* sender = state_of(message);
    const bool is_of_another_roster = message.formed && message.roster_id != roster_id_;
    if (sender == nullptr || sender->is_gone() || is_of_another_roster) return reject(message);

    if (kind == Kind::join || kind == Kind::call || kind == Kind::propose) {
        send(sender->member.contact, {.kind = Kind::commit});
    } else if (kind == Kind::arrive) {
        sender->barriers = std::max(sender->barriers, message.number);
        if (!leads()) unanswered_[message.from.ticket] = message;
    } else if (kind == Kind::release) {
        released_ = std::max(released_, message.number);
    } else if (kind == Kind::quit) {
        lose(message.from.ticket, message.outcome,
             "it gave up" + (message.text.empty() ? "" : ": " + message.text));
    } else if (kind == Kind::gone && message.subject != ticket_) {
        const MemberState* state = table_.find(message.subject);
        if (state != nullptr && !state->is_gone()) lose(message.subject, message.outcome, message.text);
    } else if (kind == Kind::dismiss && message.subject == ticket_) {
        return is_leaving() ? end_as_left({}) : withdraw(exclusion());
    }
    advance();
}

// A follower ignores the loss of another follower, which another group's watch may report. It waits for the
// leader's `gone` message, which comes in order with the releases.
void Membership::on_lost(const Address& contact, const std::string& cause) {
    if (leads() || contact == table_[*table_.leader()].member.contact) Activity::on_lost(contact, cause);
}

void Membership::on_reset(const Address& contact) {
    if (!is_dissolved()) Activity::on_reset(contact);
}

void Membership::lose(Ticket ticket, Outcome outcome, const std::string& cause) {
    const bool was_leader = ticket == table_.leader();
    if (is_dissolved()) {
        table_.mark_gone(ticket, Outcome::left, "");
    } else if (outcome == Outcome::left) {
        table_.mark_gone(ticket, outcome, "");
        announce(describe(table_[ticket]));
    } else {
        table_.mark_gone(ticket, Outcome::member_failed, cause);
    }
    if (was_leader) return on_new_leader();
    if (leads()) tell_gone(ticket);
}

void Membership::on_new_leader() {
    if (leads()) {
        unanswered_.clear();
        // The previous leader's messages may not have reached everyone. A member that failed after a barrier
        // must not fail that barrier for others, so the release comes first.
        announce_release(released_);
        for (const Ticket ticket : table_.gone()) tell_gone(ticket);
    } else {
        report({.kind = Kind::arrive, .number = entered()});
    }
    if (is_leaving()) offer_to_leave();
}

void Membership::tell_gone(Ticket ticket) {
    const MemberState& state = table_[ticket];
    send_to_all({.kind = Kind::gone, .outcome = state.outcome, .subject = ticket, .text = state.cause});
}

// A follower stays until a leader confirms its leave, or the next leader would count it as failed.
void Membership::offer_to_leave() {
    report({.kind = Kind::quit, .outcome = Outcome::left});
    if (leads()) end_as_left({});
}

void Membership::advance() {
    if (final_state_) return;
    if (is_leaving()) {
        if (is_dissolved()) end_as_left({});  // No leader is left to confirm the leave.
        return;
    }
    if (leads()) release();
    if (!table_.first_unhandled()) cleared_ = released_;
    if (pending_ && cleared_ >= entered()) {
        passed_ = entered();
        return pending_->step == Step::destruct ? end_as_left({}) : finish({});
    }
    if (pending_ || (options_.notify && options_.handler)) handle_failures();
}

bool Membership::is_dissolved() const {
    return released_ == all_barriers;
}

void Membership::release() {
    std::uint64_t lowest = all_barriers;
    for (const auto& [ticket, state] : table_) {
        if (!state.is_gone()) lowest = std::min(lowest, state.barriers);
    }
    if (lowest > released_) announce_release(lowest);
}

void Membership::announce_release(std::uint64_t barriers) {
    released_ = barriers;
    send_to_all({.kind = Kind::release, .number = barriers});
}

void Membership::on_deadline() {
    if (is_leaving()) {
        return end_as_left({Outcome::timed_out, "group '" + name_ + "' did not confirm the leave in time"});
    }
    std::string message = "not all members of group '" + name_ + "' arrived in time";
    if (leads())
        message +=
            table_.describe_missing([&](const MemberState& state) { return state.barriers < entered(); });
    finish({Outcome::timed_out, message});
}

void Membership::withdraw(const Result& result) {
    report({.kind = Kind::quit, .outcome = Outcome::member_failed, .text = result.message});
    end(result);
}

void Membership::close() {
    end({Outcome::closed, "the Process was destroyed while it was in group '" + name_ + "'"});
}

void Membership::finish(const Result& result) {
    if (pending_) context_.finish(std::move(pending_->done), {.result = result});
    pending_.reset();
}

// The program may exit as soon as the call returns, so a leader first waits for its last message to arrive.
void Membership::end_as_left(const Result& result) {
    if (pending_ && result && leads()) {
        const std::vector<Address> members = others();
        context_.lingering.push_back({.to = Contacts(members.begin(), members.end()),
                                      .deadline = std::min(pending_->deadline, after(context_.now, linger)),
                                      .done = std::move(pending_->done)});
        pending_.reset();
    }
    finish(result);
    end({Outcome::left, "this process is no longer in group '" + name_ + "'"});
}

void Membership::end(const Result& result) {
    finish(result);
    final_state_ = {ticket_, Kind::quit, result, formed_, roster_id_};
}

}  // namespace braid::group
