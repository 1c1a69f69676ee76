// Forming a group, by construct or by invitation, so that all who survive agree on its members.
//
// The leader gathers the members, proposes a roster, and commits it once all that are not gone have agreed.
// Until then it may change its proposal or abort. If it is lost, the next lowest ticket takes over:
// - One that holds no proposal knows that nobody has committed, as a commit needs its agreement. It gathers
//   afresh. (A guest knows nobody but its inviter until the proposal, so it can only fail.)
// - One that holds a proposal cannot know. It inherits the proposal: it may neither change it nor abort, and
//   commits it, unless a member tells it that the group was aborted.
//
// In a construct, members join the leader when they start, and the leader calls the members when it starts.
// So either finds out if the other has died or has given up already.
//
// Invitations with the same name and processes have the same *invitation key*. When they cross, that of the
// inviter with the lowest address wins. That inviter never joins another, so no other group can form, and the
// rest follow it as its invitation reaches them.
#pragma once

#include "group/activity.hpp"

namespace braid::group {

class Formation final : public Activity {
public:
    Formation(Context& context, GroupId id, std::string name) : Activity(context, id, std::move(name)) {}

    // One of these three starts the formation.
    /// An empty contact is looked up in the directory.
    void construct(const std::vector<Address>& contacts, Ticket self, Options options, Done done);
    void host(const std::vector<Address>& guests, std::uint64_t invitation_key, Options options, Done done);
    void follow(const Message& invitation);

    void accept(Options options, Done done);
    void decline();
    /// Invites more, as the leader.
    void extend(const std::vector<Address>& guests, const Options& options, Done done);

    bool has_invitation_key(std::uint64_t invitation_key) const {
        return invitation_key != 0 && invitation_key == invitation_key_ && proposal_.empty();
    }
    /// Another process's invitation with the same invitation key.
    void on_crossing(const Message& invitation);

    void on_message(const Message& message) override;
    void on_found(Ticket ticket, const Address& contact);
    Time deadline() const override;
    void on_deadline() override;
    void close() override;
    void withdraw(const Result& result) override;

    // What a Membership starts from.
    const Options& options() const { return options_; }
    const MemberTable& member_table() const { return table_; }

private:
    /// Ends an invitation that lost a crossing. It is sent when this formation ends, or it could overtake
    /// the invitation that won.
    struct DeferredRefusal {
        std::vector<Address> to;
        Message message;
    };

    void lose(Ticket ticket, Outcome outcome, const std::string& cause) override;
    void advance() override;
    void give_up(const Result& result) override;

    // As the leader: leading.cpp.
    void take_over();
    void send_call(Ticket ticket);
    void add_guests(const std::vector<Address>& guests, Timeout answer_timeout);
    void on_follower(const Message& message);
    void retract();
    void propose();
    std::string describe_awaited() const;

    // As a follower: following.cpp.
    void on_new_leader();
    void on_second_invitation(const Message& invitation);
    void on_call(const Message& call);
    void on_leader(const Message& message);
    void on_proposal(const Message& message);
    Message refusal_of(const Message& offer) const;

    bool is_accepted() const { return !waiters_.empty(); }
    void hold(Roster proposal);
    void commit();
    void end(Kind answer, const Result& result);
    void conclude(const Ending& ending, Kind answer);

    std::vector<Done> waiters_;
    Time deadline_ = never;
    std::uint64_t invitation_key_ = 0;
    std::vector<DeferredRefusal> deferred_refusals_;
    Roster proposal_;
    std::uint64_t round_ = 0;
    bool has_proposed_ = false;
    bool has_inherited_proposal_ = false;
    std::size_t guests_ = 0;
    std::size_t next_rank_ = 0;
};

}  // namespace braid::group
