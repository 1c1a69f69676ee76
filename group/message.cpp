#include "group/message.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "group/fingerprint.hpp"

namespace braid::group {
namespace {

static_assert(std::endian::native == std::endian::little, "Braid runs on little-endian hosts");

void require(bool condition, const char* problem) {
    if (!condition) throw Error(Status::protocol_error, problem);
}

void append(std::vector<std::byte>& out, ConstBytes bytes) {
    const std::size_t start = out.size();
    out.resize(start + bytes.size());
    std::ranges::copy(bytes, out.begin() + start);
}

template <class Field>
void put(std::vector<std::byte>& out, Field field) {
    append(out, std::as_bytes(std::span(&field, 1)));
}

void put_entry(std::vector<std::byte>& out, const RosterEntry& entry) {
    append(out, entry.member.address.bytes());
    append(out, entry.member.contact.bytes());
    put(out, entry.ticket);
}

ConstBytes take(ConstBytes& in, std::size_t size) {
    require(size <= in.size(), "it is cut short");
    const ConstBytes taken = in.first(size);
    in = in.subspan(size);
    return taken;
}

template <class Field>
Field get(ConstBytes& in) {
    Field field{};
    std::memcpy(&field, take(in, sizeof field).data(), sizeof field);
    return field;
}

RosterEntry get_entry(ConstBytes& in) {
    RosterEntry entry;
    entry.member.address = Address::from_bytes(take(in, Address::size));
    entry.member.contact = Address::from_bytes(take(in, Address::size));
    entry.ticket = get<Ticket>(in);
    return entry;
}

Roster get_roster(ConstBytes& in, std::size_t size) {
    Roster roster;
    std::set<Ticket> tickets;
    while (roster.size() < size) {
        roster.push_back(get_entry(in));
        require(tickets.insert(roster.back().ticket).second, "two members have one ticket");
    }
    return roster;
}

void check_meaning(const Message& message) {
    const Kind kind = message.kind;
    require(kind <= Kind::answer && message.outcome <= Outcome::closed, "it is of an unknown kind");
    const bool is_ending =
        kind == Kind::abort || kind == Kind::dismiss || kind == Kind::quit || kind == Kind::gone;
    require(is_ending == (message.outcome != Outcome::ok), "its outcome does not fit its kind");
    require(message.formed || message.outcome != Outcome::left, "it leaves a group that has not formed");
    if (kind != Kind::invite) return;
    require(!message.text.empty() && message.text.size() <= max_name_size, "its group has no valid name");
    require(is_guest(message.subject) && !is_guest(message.from.ticket), "its tickets do not fit its kind");
}

}  // namespace

RosterId identify(const Roster& roster) {
    if (roster.empty()) return 0;
    Fingerprint fingerprint;
    for (const RosterEntry& entry : roster) fingerprint.add(entry.member.contact).add(entry.ticket);
    return fingerprint.value();
}

std::vector<std::byte> encode(const Message& message) {
    const std::size_t text_size = std::min(message.text.size(), Message::max_text_size);
    std::vector<std::byte> out;
    put(out, Message::version);
    put(out, message.kind);
    put(out, message.outcome);
    put(out, static_cast<std::uint8_t>(message.formed));
    put(out, message.group);
    put(out, message.roster_id);
    put_entry(out, message.from);
    put(out, message.subject);
    put(out, message.number);
    put(out, static_cast<std::uint16_t>(text_size));
    put(out, static_cast<std::uint32_t>(message.roster.size()));
    append(out, std::as_bytes(std::span(message.text).first(text_size)));
    for (const RosterEntry& entry : message.roster) put_entry(out, entry);
    return out;
}

Message decode(ConstBytes bytes) {
    require(get<std::uint8_t>(bytes) == Message::version, "its sender runs another version of braid-group");
    Message message;
    message.kind = get<Kind>(bytes);
    message.outcome = get<Outcome>(bytes);
    message.formed = get<std::uint8_t>(bytes) != 0;
    message.group = get<GroupId>(bytes);
    message.roster_id = get<RosterId>(bytes);
    message.from = get_entry(bytes);
    message.subject = get<Ticket>(bytes);
    message.number = get<std::uint64_t>(bytes);
    const auto text_size = get<std::uint16_t>(bytes);
    const auto roster_size = get<std::uint32_t>(bytes);
    require(text_size <= Message::max_text_size && roster_size <= max_members, "it is too large");

    const ConstBytes text = take(bytes, text_size);
    message.text.assign(reinterpret_cast<const char*>(text.data()), text.size());
    message.roster = get_roster(bytes, roster_size);
    require(bytes.empty(), "it has bytes to spare");
    check_meaning(message);
    return message;
}

}  // namespace braid::group
