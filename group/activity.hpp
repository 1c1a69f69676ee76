#pragma once

#include "group/member_table.hpp"

namespace braid::group {

/// This process's part in one group: a Formation at first, and then a Membership.
class Activity : public std::enable_shared_from_this<Activity> {
public:
    virtual ~Activity() = default;

    virtual void on_message(const Message& message) = 0;
    virtual Time deadline() const = 0;
    virtual void on_deadline() = 0;
    /// Ends the activity at once, and sends no message.
    virtual void close() = 0;
    virtual void on_lost(const Address& contact, const std::string& cause);
    /// That process is alive, and has reset the connection because it counts this process as failed.
    virtual void on_reset(const Address& contact);

    GroupId id() const { return id_; }
    const std::string& name() const { return name_; }
    bool leads() const { return table_.leader() == ticket_; }
    void list_watched(Contacts& contacts) const { table_.list_watched(ticket_, contacts); }

    /// Set once the activity has ended.
    const std::optional<FinalState>& final_state() const { return final_state_; }
    /// Messages for the leader that arrived before this process knew that it leads. Their senders still wait.
    const std::map<Ticket, Message>& unanswered() const { return unanswered_; }

protected:
    Activity(Context& context, GroupId id, std::string name)
        : context_(context), id_(id), name_(std::move(name)) {}

    /// Marks the member as gone. If it was the leader, the next one takes over.
    virtual void lose(Ticket ticket, Outcome outcome, const std::string& cause) = 0;
    /// Takes each step of the protocol whose condition now holds.
    virtual void advance() = 0;
    /// Ends the activity because of a failure that no handler has handled.
    virtual void give_up(const Result& result) = 0;
    /// Takes this process out, and lets the others go on.
    virtual void withdraw(const Result& result) = 0;

    /// Fills in the group, the sender and its roster.
    Message sign(Message message) const;
    void send(const Address& to, Message message);
    void send_to_all(Message message);
    /// As the leader, to all the others. Else to the leader.
    void report(Message message);
    void dismiss(const RosterEntry& entry, Outcome outcome);
    /// Dismisses the sender of a message, which is gone or is not in the member table.
    void reject(const Message& message);
    /// The contacts of the other members that are known and not gone.
    std::vector<Address> others() const;
    /// Null if the sender is not in the member table, or claims this process's ticket.
    MemberState* state_of(const Message& message);
    Result exclusion(Outcome outcome = Outcome::excluded) const;

    Event describe(const MemberState& state) const;
    /// Passes the event to the handler, if Options::notify is set.
    void announce(const Event& event);
    /// Passes failures to the handler, one at a time. Returns whether all are handled.
    bool handle_failures();

    Context& context_;
    GroupId id_;
    std::string name_;
    Ticket ticket_ = 0;
    RosterId roster_id_ = 0;
    bool formed_ = false;
    Options options_;
    MemberTable table_;
    std::map<Ticket, Message> unanswered_;
    std::optional<FinalState> final_state_;
    /// The rank of the lost member that the handler is being asked about, until a guest takes it.
    std::optional<std::size_t> vacancy_;

private:
    void ask(Ticket ticket, const Event& event, const Result& failure);

    bool asking_ = false;
    bool silenced_ = false;
};

}  // namespace braid::group
