// A formed group: barriers, leaving, and events about members.
//
// The leader watches all members and passes on who is gone; the others watch only the leader. Members count
// the barriers that they have entered, and the leader announces the lowest count. Counts only grow, so when
// the leader is gone, the members recover by sending their counts to the next leader.
#pragma once

#include "group/formation.hpp"

namespace braid::group {

class Membership final : public Activity {
public:
    enum class Step : std::uint8_t { barrier, destruct, leave };

    Membership(Context& context, const Formation& formation);

    /// Handles the members that failed while the group formed.
    void start();
    void begin(Step step, Timeout timeout, Done done);

    void on_message(const Message& message) override;
    void on_lost(const Address& contact, const std::string& cause) override;
    void on_reset(const Address& contact) override;
    Time deadline() const override { return pending_ ? pending_->deadline : never; }
    void on_deadline() override;
    void close() override;

private:
    struct Pending {
        Step step;
        Time deadline;
        Done done;
    };

    void lose(Ticket ticket, Outcome outcome, const std::string& cause) override;
    void advance() override;
    /// The others would wait in vain at the next barrier, so this process drops out.
    void give_up(const Result& result) override { withdraw(result); }
    void withdraw(const Result& result) override;

    void on_new_leader();
    void tell_gone(Ticket ticket);
    void offer_to_leave();
    void release();
    void announce_release(std::uint64_t barriers);
    bool is_leaving() const { return pending_ && pending_->step == Step::leave; }
    /// All members have called destruct, so a later loss is no failure. This one's call may still be pending.
    bool is_dissolved() const;
    std::uint64_t& entered() { return table_[ticket_].barriers; }
    void finish(const Result& result);
    void end_as_left(const Result& result);
    void end(const Result& result);

    std::optional<Pending> pending_;
    std::uint64_t passed_ = 0;    ///< Barriers that the program has been told are over.
    std::uint64_t released_ = 0;  ///< Barriers that are over.
    /// Released barriers with no unhandled failure before them. A later failure does not fail a resumed call.
    std::uint64_t cleared_ = 0;
};

}  // namespace braid::group
