// What the protocol needs from the world. It owns no thread, endpoint or clock, so tests can supply all
// three.
#pragma once

#include <deque>

#include "group/contacts.hpp"
#include "group/message.hpp"

namespace braid::group {

using Time = std::chrono::steady_clock::time_point;
inline constexpr Time never = Time::max();

inline Time after(Time now, Timeout timeout) {
    return timeout >= never - now ? never : now + std::max(timeout, Timeout::zero());
}

/// The end of a contact that is watched reaches Engine::on_lost(), after all that it has sent.
class Network {
public:
    virtual ~Network() = default;

    /// Also watches them.
    virtual void send(std::span<const Address> to, const Message& message) = 0;
    /// For one that has been heard from.
    virtual void watch(const Address& contact) = 0;
    /// Stops watching all others. What they were sent is still delivered.
    virtual void watch_only(const Contacts& contacts) = 0;
    /// Whether something that was sent to one of these has neither arrived nor failed yet.
    virtual bool is_sending_to(const Contacts& contacts) = 0;
};

/// Finds the contacts of a launcher's ranks.
class Directory {
public:
    virtual ~Directory() = default;

    /// Starts the launcher's collective among these ranks, whose tickets are their places in the list.
    /// Look-ups wait for it, but not past `limit`: it never ends if one of them stays away.
    virtual void meet(GroupId group, const std::vector<std::size_t>& ranks, Time limit) = 0;
    /// The answer, if there ever is one, reaches Engine::on_found().
    virtual void look_up(GroupId group, Ticket ticket) = 0;
    virtual void adjourn(GroupId group) = 0;
};

/// The end of an operation, and the group if it formed one.
struct Ending {
    Result result{};
    GroupId group = 0;
    std::string name{};
    std::size_t rank = 0;
    std::vector<Member> members{};
};
using Done = std::function<void(const Ending&)>;

/// How a process whose part in a group is over answers those who do not know that yet.
struct Epitaph {
    Ticket ticket = 0;
    Kind answer = Kind::quit;  ///< Or abort.
    Result result{};
    bool formed = false;
    RosterId roster_id = 0;
};

/// An operation that has succeeded, and ends once its messages have arrived, or else at the deadline.
struct Farewell {
    Contacts to;
    Time deadline;
    Done done;
};

struct Context {
    Member self;
    Network& network;
    Directory& directory;
    Time now{};
    /// The program's code runs only from here, between steps of the protocol, so it may call back in.
    std::deque<std::function<void()>> upcalls{};
    std::vector<Farewell> farewells{};

    void send(const Address& to, const Message& message) { network.send({&to, 1}, message); }
    void finish(Done done, Ending ending);
    void fail(Done done, Outcome outcome, std::string message);
};

/// Runs the program's code. What it throws is logged, as nobody else could catch it.
void run_guarded(const std::function<void()>& code) noexcept;

/// What became of a member, in a line.
Event event_about(const std::string& group, std::size_t rank, const Member& member, Outcome fate,
                  const std::string& cause);

}  // namespace braid::group
