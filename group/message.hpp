// What Processes tell each other. Messages between two of them arrive in order, or their sender is lost.
#pragma once

#include <braid/group.hpp>

namespace braid::group {

/// A Process's endpoint uses only these, so that braid stat and a capture can tell it from the program's.
/// They spell "braidgr" and a number.
constexpr std::uint64_t message_tag = 0x6272'6169'6467'7200;
constexpr std::uint64_t watch_tag = message_tag + 1;

using GroupId = std::uint64_t;

/// A member's seniority: the lowest ticket that is not gone leads. A founder's is its index in construct's
/// list, or zero for an inviter. A guest's includes its inviter's, so no two leaders issue the same one.
using Ticket = std::uint64_t;

constexpr Ticket first_guest_of(Ticket founder) {
    return (founder + 1) << 32;
}

constexpr bool is_guest(Ticket ticket) {
    return ticket >= first_guest_of(0);
}

struct RosterEntry {
    Member member{};
    Ticket ticket = 0;

    bool operator==(const RosterEntry&) const = default;
};

/// By rank.
using Roster = std::vector<RosterEntry>;

/// A roster's fingerprint. Zero is no roster.
using RosterId = std::uint64_t;
RosterId identify(const Roster& roster);

enum class Kind : std::uint8_t {
    invite,   ///< `text` is the group's name, `subject` the guest's ticket, `number` the invitation key.
    call,     ///< From a new leader: asks the member with the ticket `subject` to join.
    join,     ///< From a member that is ready, to the one that it takes for the leader.
    propose,  ///< `roster`, in round `number`.
    agree,    ///< To the proposal of round `number`.
    commit,   ///< The roster is final. `formed` says the same in any other message.
    abort,    ///< The group will never form, because of `outcome` and `text`.
    dismiss,  ///< The holder of the ticket `subject` is out, because of `outcome`.
    quit,     ///< The sender is out, because of `outcome` and `text`.
    arrive,   ///< The sender has entered `number` barriers.
    release,  ///< All members have entered `number` barriers.
    gone,     ///< The holder of the ticket `subject` has left or failed, as `outcome` and `text` say.
    // For a job's root, and of no group. Their tickets are ranks, and `number` is the job's size.
    ask,     ///< For the contact of the rank `subject`.
    answer,  ///< `roster` holds that rank. If it is empty, `text` says why the asker is refused.
};

struct Message {
    static constexpr std::uint8_t version = 1;
    static constexpr std::size_t max_text_size = 1024;
    static constexpr std::size_t entry_size = 2 * Address::size + sizeof(Ticket);
    static constexpr std::size_t header_size = 42 + entry_size;
    static constexpr std::size_t max_size = header_size + max_text_size + max_members * entry_size;

    Kind kind = Kind::commit;
    Outcome outcome = Outcome::ok;
    GroupId group = 0;
    RosterEntry from{};
    RosterId roster_id = 0;  ///< Of the roster that the sender holds.
    bool formed = false;     ///< That roster is committed.
    Ticket subject = 0;
    std::uint64_t number = 0;
    std::string text{};
    Roster roster{};

    bool operator==(const Message&) const = default;

    /// Whether the sender waits for the receiver, and so must be told if the receiver is not in the group.
    bool needs_answer() const {
        return kind != Kind::commit && kind != Kind::abort && kind != Kind::dismiss && kind != Kind::quit &&
               kind != Kind::release;
    }
};

/// Text beyond max_text_size is cut off.
std::vector<std::byte> encode(const Message& message);

/// Throws Error, which says what is wrong with the bytes.
Message decode(ConstBytes bytes);

}  // namespace braid::group
