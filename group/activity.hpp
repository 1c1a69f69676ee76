#pragma once

#include "group/seating.hpp"

namespace braid::group {

/// This process's part in one group: a Formation at first, and then a Membership.
class Activity : public std::enable_shared_from_this<Activity> {
public:
    virtual ~Activity() = default;

    virtual void on_message(const Message& message) = 0;
    virtual Time deadline() const = 0;
    virtual void on_deadline() = 0;
    /// Ends it at once and tells nobody else.
    virtual void close() = 0;
    virtual void on_lost(const Address& contact, const std::string& cause);
    /// That process lives, and has taken this one for dead.
    virtual void on_written_off(const Address& contact);

    GroupId id() const { return id_; }
    const std::string& name() const { return name_; }
    bool leads() const { return seating_.leader() == ticket_; }
    void list_watched(Contacts& contacts) const { seating_.list_watched(ticket_, contacts); }

    /// Set once it is over.
    const std::optional<Epitaph>& epitaph() const { return epitaph_; }
    /// From members that turned to this process before it knew that it leads. They still wait.
    const std::map<Ticket, Message>& unanswered() const { return unanswered_; }

protected:
    Activity(Context& context, GroupId id, std::string name)
        : context_(context), id_(id), name_(std::move(name)) {}

    /// Marks it gone, and does what follows from that.
    virtual void lose(Ticket ticket, Outcome fate, const std::string& cause) = 0;
    /// Does whatever has become possible.
    virtual void advance() = 0;
    /// Ends it because of a failure that nobody has handled.
    virtual void give_up(const Result& result) = 0;
    /// Takes this process out, and lets the others go on.
    virtual void withdraw(const Result& result) = 0;

    /// Fills in the group, the sender and its roster.
    Message sign(Message message) const;
    void send(const Address& to, Message message);
    void send_to_all(Message message);
    /// As the leader, to all the others. Else to the leader.
    void report(Message message);
    void dismiss(const Seat& seat, Outcome outcome);
    /// For a message from one that is gone, or has no place.
    void turn_away(const Message& message);
    /// All that can be reached and are not gone, but this process.
    std::vector<Address> others() const;
    /// The sender's place, unless it has none or claims this process's.
    Place* place_of(const Message& message);
    Result exclusion(Outcome outcome = Outcome::excluded) const;

    Event describe(const Place& place) const;
    /// Passes news to the handler, if it has asked for that.
    void announce(const Event& event);
    /// Puts failures to the handler, one at a time. Returns whether none is left that it has not handled.
    bool settle_failures();

    Context& context_;
    GroupId id_;
    std::string name_;
    Ticket ticket_ = 0;
    RosterId roster_id_ = 0;
    bool formed_ = false;
    Options options_;
    Seating seating_;
    std::map<Ticket, Message> unanswered_;
    std::optional<Epitaph> epitaph_;
    /// The rank of the lost member that the handler is being asked about, until somebody takes it.
    std::optional<std::size_t> vacancy_;

private:
    void ask(Ticket ticket, const Event& event, const Result& failure);

    bool asking_ = false;
    bool silenced_ = false;
};

}  // namespace braid::group
