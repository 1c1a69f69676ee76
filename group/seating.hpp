// One process's view of who is in a group, and who of them is gone.
#pragma once

#include <map>

#include "group/context.hpp"

namespace braid::group {

struct Place {
    enum class Stage : std::uint8_t { awaited, joined, agreed };

    Member member{};  ///< Its contact may be a bare address, or unknown, until it has been heard from.
    std::size_t rank = 0;
    Outcome fate = Outcome::ok;  ///< Why it is gone.
    std::string cause{};

    // While the group forms.
    Stage stage = Stage::awaited;
    Time answer_by = never;

    // Once it has formed.
    std::uint64_t barriers = 0;

    bool is_gone() const { return fate != Outcome::ok; }
    bool is_reachable() const { return !is_gone() && member.contact != Address{}; }
};

/// Places by seniority.
class Seating {
public:
    auto begin() { return places_.begin(); }
    auto end() { return places_.end(); }
    auto begin() const { return places_.begin(); }
    auto end() const { return places_.end(); }
    Place& operator[](Ticket ticket) { return places_[ticket]; }

    Place* find(Ticket ticket);
    /// The place of a message's sender, if it has one. Fills in what was not known of it.
    Place* recognize(const Seat& sender);

    /// The most senior that is not gone.
    std::optional<Ticket> leader() const;
    /// Whether all that are not gone have come this far.
    bool all_reached(Place::Stage stage) const;
    /// Those that are not gone and have this contact.
    std::vector<Ticket> holders_of(const Address& contact) const;
    std::size_t present() const { return places_.size() - gone_.size(); }
    /// For the end of a message, such as "; still missing: rank 2 and 5 more". Empty if none is.
    std::string name_those(const std::function<bool(const Place&)>& is_missing) const;

    void mark_gone(Ticket ticket, Outcome fate, const std::string& cause);
    /// In the order in which they went.
    const std::vector<Ticket>& gone() const { return gone_; }
    /// The earliest failure that the handler has not agreed to. Later ones may be its consequences.
    std::optional<Ticket> unexcused() const;
    void excuse(Ticket ticket) { std::erase(unexcused_, ticket); }

    /// Those that are not gone.
    Roster roster() const;
    /// Seats just these, and counts as failed those of them that are gone.
    void adopt(const Roster& roster);

    /// Whom the holder of this ticket watches: the leader watches all, and the others the leader.
    void list_watched(Ticket self, Contacts& contacts) const;

private:
    std::map<Ticket, Place> places_;
    std::vector<Ticket> gone_;
    std::deque<Ticket> unexcused_;
};

}  // namespace braid::group
