#include "group/member_table.hpp"

namespace braid::group {

MemberState* MemberTable::find(Ticket ticket) {
    const auto found = states_.find(ticket);
    return found == states_.end() ? nullptr : &found->second;
}

MemberState* MemberTable::match_sender(const RosterEntry& sender) {
    MemberState* state = find(sender.ticket);
    if (state == nullptr) return nullptr;
    const Address& known = state->member.contact;
    if (known != sender.member.contact && known != Address{} && !is_bare(known)) return nullptr;
    state->member = sender.member;
    return state;
}

std::optional<Ticket> MemberTable::leader() const {
    for (const auto& [ticket, state] : states_) {
        if (!state.is_gone()) return ticket;
    }
    return std::nullopt;
}

bool MemberTable::all_reached(MemberState::Stage stage) const {
    return std::ranges::all_of(
        states_, [&](const auto& entry) { return entry.second.is_gone() || entry.second.stage >= stage; });
}

std::vector<Ticket> MemberTable::tickets_of(const Address& contact) const {
    std::vector<Ticket> holders;
    for (const auto& [ticket, state] : states_) {
        if (!state.is_gone() && state.member.contact == contact) holders.push_back(ticket);
    }
    return holders;
}

std::string MemberTable::describe_missing(const std::function<bool(const MemberState&)>& is_missing) const {
    std::string text;
    std::size_t count = 0;
    for (const auto& [ticket, state] : states_) {
        if (state.is_gone() || !is_missing(state)) continue;
        if (++count == 1) text = "; still missing: rank " + std::to_string(state.rank);
    }
    return count > 1 ? text + " and " + std::to_string(count - 1) + " more" : text;
}

void MemberTable::mark_gone(Ticket ticket, Outcome outcome, const std::string& cause) {
    states_[ticket].outcome = outcome;
    states_[ticket].cause = cause;
    gone_.push_back(ticket);
    if (outcome != Outcome::left) unhandled_.push_back(ticket);
}

std::optional<Ticket> MemberTable::first_unhandled() const {
    if (unhandled_.empty()) return std::nullopt;
    return unhandled_.front();
}

Roster MemberTable::roster() const {
    std::multimap<std::size_t, RosterEntry> by_rank;
    for (const auto& [ticket, state] : states_) {
        if (!state.is_gone()) by_rank.emplace(state.rank, RosterEntry{state.member, ticket});
    }
    Roster roster;
    roster.reserve(by_rank.size());
    for (const auto& [rank, entry] : by_rank) roster.push_back(entry);
    return roster;
}

void MemberTable::adopt(const Roster& roster) {
    std::map<Ticket, MemberState> adopted;
    for (const RosterEntry& entry : roster) {
        MemberState state{.member = entry.member, .rank = adopted.size()};
        if (const MemberState* known = match_sender(entry); known != nullptr && known->is_gone()) {
            state.outcome = Outcome::member_failed;
            state.cause = known->cause;
        }
        adopted.emplace(entry.ticket, std::move(state));
    }
    states_ = std::move(adopted);
    const auto is_dropped = [&](Ticket ticket) { return !states_.contains(ticket); };
    std::erase_if(gone_, is_dropped);
    std::erase_if(unhandled_, is_dropped);
}

void MemberTable::list_watched(Ticket self, Contacts& contacts) const {
    const bool leads = leader() == self;
    for (const auto& [ticket, state] : states_) {
        if (state.is_gone()) continue;
        contacts.insert(state.member.contact);
        if (!leads) return;
    }
}

}  // namespace braid::group
