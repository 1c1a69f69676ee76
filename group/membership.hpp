// Life in a formed group: barriers, leaving, and news of members.
//
// The leader watches all members and passes on who is gone; the others watch only the leader. Members count
// the barriers that they have entered, and the leader announces the lowest count. Counts only grow, so when
// the leader goes, telling them again to the next is all the recovery there is.
#pragma once

#include "group/formation.hpp"

namespace braid::group {

class Membership final : public Activity {
public:
    enum class Step : std::uint8_t { barrier, destruct, leave };

    Membership(Context& context, const Formation& formation);

    /// Catches up with those that went while the group formed.
    void start();
    void begin(Step step, Timeout timeout, Done done);

    void on_message(const Message& message) override;
    void on_lost(const Address& contact, const std::string& cause) override;
    void on_written_off(const Address& contact) override;
    Time deadline() const override { return pending_ ? pending_->deadline : never; }
    void on_deadline() override;
    void close() override;

private:
    struct Pending {
        Step step;
        Time deadline;
        Done done;
    };

    void lose(Ticket ticket, Outcome fate, const std::string& cause) override;
    void advance() override;
    /// The others would wait in vain at the next barrier, so this process drops out.
    void give_up(const Result& result) override { withdraw(result); }
    void withdraw(const Result& result) override;

    void turn_to_leader();
    void tell_gone(Ticket ticket);
    void offer_to_leave();
    void release();
    void announce_release(std::uint64_t barriers);
    bool is_leaving() const { return pending_ && pending_->step == Step::leave; }
    /// All have destructed, so whatever becomes of them is no failure. This process may have yet to be told.
    bool is_dissolved() const;
    std::uint64_t& entered() { return seating_[ticket_].barriers; }
    void finish(const Result& result);
    void end_as_left(const Result& result);
    void end(const Result& result);

    std::optional<Pending> pending_;
    std::uint64_t passed_ = 0;    ///< Barriers that the program has been told are over.
    std::uint64_t released_ = 0;  ///< Barriers that are over.
    /// Those of them that no failure stands in the way of. One that comes later does not fail a resumed call.
    std::uint64_t cleared_ = 0;
};

}  // namespace braid::group
