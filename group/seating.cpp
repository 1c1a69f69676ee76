#include "group/seating.hpp"

namespace braid::group {

Place* Seating::find(Ticket ticket) {
    const auto found = places_.find(ticket);
    return found == places_.end() ? nullptr : &found->second;
}

Place* Seating::recognize(const Seat& sender) {
    Place* place = find(sender.ticket);
    if (place == nullptr) return nullptr;
    const Address& known = place->member.contact;
    if (known != sender.member.contact && known != Address{} && !is_bare(known)) return nullptr;
    place->member = sender.member;
    return place;
}

std::optional<Ticket> Seating::leader() const {
    for (const auto& [ticket, place] : places_) {
        if (!place.is_gone()) return ticket;
    }
    return std::nullopt;
}

bool Seating::all_reached(Place::Stage stage) const {
    return std::ranges::all_of(
        places_, [&](const auto& entry) { return entry.second.is_gone() || entry.second.stage >= stage; });
}

std::vector<Ticket> Seating::holders_of(const Address& contact) const {
    std::vector<Ticket> holders;
    for (const auto& [ticket, place] : places_) {
        if (!place.is_gone() && place.member.contact == contact) holders.push_back(ticket);
    }
    return holders;
}

std::string Seating::name_those(const std::function<bool(const Place&)>& is_missing) const {
    std::string text;
    std::size_t count = 0;
    for (const auto& [ticket, place] : places_) {
        if (place.is_gone() || !is_missing(place)) continue;
        if (++count == 1) text = "; still missing: rank " + std::to_string(place.rank);
    }
    return count > 1 ? text + " and " + std::to_string(count - 1) + " more" : text;
}

void Seating::mark_gone(Ticket ticket, Outcome fate, const std::string& cause) {
    places_[ticket].fate = fate;
    places_[ticket].cause = cause;
    gone_.push_back(ticket);
    if (fate != Outcome::left) unexcused_.push_back(ticket);
}

std::optional<Ticket> Seating::unexcused() const {
    if (unexcused_.empty()) return std::nullopt;
    return unexcused_.front();
}

Roster Seating::roster() const {
    std::multimap<std::size_t, Seat> by_rank;
    for (const auto& [ticket, place] : places_) {
        if (!place.is_gone()) by_rank.emplace(place.rank, Seat{place.member, ticket});
    }
    Roster roster;
    roster.reserve(by_rank.size());
    for (const auto& [rank, seat] : by_rank) roster.push_back(seat);
    return roster;
}

void Seating::adopt(const Roster& roster) {
    std::map<Ticket, Place> adopted;
    for (const Seat& seat : roster) {
        Place place{.member = seat.member, .rank = adopted.size()};
        if (const Place* known = recognize(seat); known != nullptr && known->is_gone()) {
            place.fate = Outcome::member_failed;
            place.cause = known->cause;
        }
        adopted.emplace(seat.ticket, std::move(place));
    }
    places_ = std::move(adopted);
    const auto is_unseated = [&](Ticket ticket) { return !places_.contains(ticket); };
    std::erase_if(gone_, is_unseated);
    std::erase_if(unexcused_, is_unseated);
}

void Seating::list_watched(Ticket self, Contacts& contacts) const {
    const bool leads = leader() == self;
    for (const auto& [ticket, place] : places_) {
        if (place.is_gone()) continue;
        contacts.insert(place.member.contact);
        if (!leads) return;
    }
}

}  // namespace braid::group
