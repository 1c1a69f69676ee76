// One process's view of a group's members, and of which have left or failed.
#pragma once

#include <map>

#include "group/context.hpp"

namespace braid::group {

struct MemberState {
    enum class Stage : std::uint8_t { awaited, joined, agreed };

    Member member{};  ///< Its contact may be a bare address, or unknown, until it has been heard from.
    std::size_t rank = 0;
    Outcome outcome = Outcome::ok;  ///< Why the member is gone, if it is.
    std::string cause{};

    // While the group forms.
    Stage stage = Stage::awaited;
    Time answer_by = never;

    // Once it has formed.
    std::uint64_t barriers = 0;

    bool is_gone() const { return outcome != Outcome::ok; }
    bool is_reachable() const { return !is_gone() && member.contact != Address{}; }
};

/// Members in the order of their tickets.
class MemberTable {
public:
    auto begin() { return states_.begin(); }
    auto end() { return states_.end(); }
    auto begin() const { return states_.begin(); }
    auto end() const { return states_.end(); }
    MemberState& operator[](Ticket ticket) { return states_[ticket]; }

    MemberState* find(Ticket ticket);
    /// The state of a message's sender, if it is a member. Records its full addresses.
    MemberState* match_sender(const RosterEntry& sender);

    /// The lowest ticket that is not gone.
    std::optional<Ticket> leader() const;
    /// Whether all members that are not gone have reached this stage.
    bool all_reached(MemberState::Stage stage) const;
    /// Of the members that are not gone and have this contact.
    std::vector<Ticket> tickets_of(const Address& contact) const;
    std::size_t present() const { return states_.size() - gone_.size(); }
    /// For the end of a message, such as "; still missing: rank 2 and 5 more". Empty if none is.
    std::string describe_missing(const std::function<bool(const MemberState&)>& is_missing) const;

    void mark_gone(Ticket ticket, Outcome outcome, const std::string& cause);
    /// In the order in which they went.
    const std::vector<Ticket>& gone() const { return gone_; }
    /// The earliest failure that the handler has not handled. Later ones may be its consequences.
    std::optional<Ticket> first_unhandled() const;
    void mark_handled(Ticket ticket) { std::erase(unhandled_, ticket); }

    /// The members that are not gone.
    Roster roster() const;
    /// Replaces the members by the roster's. Those that were gone count as failed.
    void adopt(const Roster& roster);

    /// Adds the contacts that member `self` watches: the leader watches all, and the others the leader.
    void list_watched(Ticket self, Contacts& contacts) const;

private:
    std::map<Ticket, MemberState> states_;
    std::vector<Ticket> gone_;
    std::deque<Ticket> unhandled_;
};

}  // namespace braid::group
