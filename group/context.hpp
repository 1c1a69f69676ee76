// The interfaces that the protocol uses. It owns no thread, endpoint or clock, so tests can supply them.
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

/// When a watched contact fails or closes, Engine::on_lost() is called, after all its messages are delivered.
class Network {
public:
    virtual ~Network() = default;

    /// Also watches the receivers.
    virtual void send(std::span<const Address> to, const Message& message) = 0;
    /// For a contact that has sent a message.
    virtual void watch(const Address& contact) = 0;
    /// Stops watching all others. What they were sent is still delivered.
    virtual void watch_only(const Contacts& contacts) = 0;
    /// Whether something that was sent to one of these has neither arrived nor failed yet.
    virtual bool is_sending_to(const Contacts& contacts) = 0;
};

/// Finds the contacts of a job's ranks.
class Directory {
public:
    virtual ~Directory() = default;

    /// Starts the launcher's collective among these ranks, whose tickets are their indices in the list.
    /// Look-ups wait for it, but not past `limit`: it never ends if a rank does not enter it.
    virtual void start_exchange(GroupId group, const std::vector<std::size_t>& ranks, Time limit) = 0;
    /// The answer, if there ever is one, reaches Engine::on_found().
    virtual void look_up(GroupId group, Ticket ticket) = 0;
    virtual void end_exchange(GroupId group) = 0;

    // For a directory that uses the Network.
    virtual void on_message(const Message&) {}
    virtual void on_lost(const Address&, Status) {}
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

/// How this process's part in a group ended. It is the answer to members that still send to it.
struct FinalState {
    Ticket ticket = 0;
    Kind answer = Kind::quit;  ///< Or abort.
    Result result{};
    bool formed = false;
    RosterId roster_id = 0;
};

/// An operation that has succeeded, and ends once its messages have arrived, or else at the deadline.
struct LingeringOp {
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
    std::vector<LingeringOp> lingering{};

    void send(const Address& to, const Message& message) { network.send({&to, 1}, message); }
    void finish(Done done, Ending ending);
    void fail(Done done, Outcome outcome, std::string message);
};

/// Runs the program's code. What it throws is logged, since the program has no caller here to catch it.
void run_guarded(const std::function<void()>& code) noexcept;

/// The event for a member that joined, left or failed, with its one-line message.
Event event_about(const std::string& group, std::size_t rank, const Member& member, Outcome outcome,
                  const std::string& cause);

}  // namespace braid::group
