// The whole protocol of one Process. Calls, messages and the time go in; messages and upcalls come out.
#pragma once

#include "group/membership.hpp"

namespace braid::group {

/// For one thread. Each `done` runs exactly once, from run().
class Engine {
public:
    using InvitationHandler = std::function<void(const Invitation&)>;

    /// How many ended groups it answers for, and how many invitations may wait for an answer.
    static constexpr std::size_t max_remembered = 1024;

    Engine(const Member& self, Network& network, Directory& directory);

    void construct(const std::string& name, const std::vector<Address>& contacts, Options options, Done done);
    /// `job` is the launcher's unique name for the job.
    void construct(const std::string& name, const std::vector<std::size_t>& ranks, const std::string& job,
                   Placement placement, Options options, Done done);
    void invite(const std::string& name, const std::vector<Address>& guests, Options options, Done done);
    void on_invitation(InvitationHandler handler);
    void join(std::uint64_t serial, Options options, Done done);
    void decline(std::uint64_t serial);
    void begin(GroupId group, Membership::Step step, Timeout timeout, Done done);
    /// Whether this process takes part in that group, formed or not.
    bool is_in(GroupId group) { return find_formation(group) != nullptr || memberships_.contains(group); }
    void refuse(Done done, const Result& result);
    /// Ends everything. Only run() may follow.
    void close();

    void on_message(const Message& message);
    void on_lost(const Address& contact, Status cause);
    void on_found(GroupId group, Ticket ticket, const Address& contact);
    /// The directory will never find a contact for this construct.
    void on_refused(GroupId group, const Result& result);

    /// The time of the calls that follow.
    void set_time(Time now) { context_.now = now; }
    /// Fires what is due and makes one upcall. Returns false if there was none to make.
    bool run();
    Time deadline() const;

private:
    using Serial = std::uint64_t;

    /// Kept after this process's part in a group has ended, to answer late messages.
    struct Tombstone {
        GroupId group = 0;
        Serial serial = 0;
        FinalState final_state;
    };

    Formation& open(GroupId id, const std::string& name);
    Formation* find_formation(GroupId id);
    Formation* find_by_invitation_key(std::uint64_t invitation_key);
    GroupId next_group_id(std::uint64_t fingerprint);
    // If the operation cannot start, each of these two passes the error to `done`.
    bool admits(const std::string& name, std::size_t size, bool has_duplicates, Done& done);
    bool is_guest_of(GroupId id, const std::string& name, Done& done);

    void on_invite(const Message& message);
    void answer_for(const FinalState& final_state, const Message& message);
    void catch_up(GroupId group);
    void reply(const Message& to, Ticket as, Message message);
    bool deliver_invitation();
    void end_lingering(Time due);

    void for_each_activity(const std::function<void(Activity&)>& visit);
    /// Replaces each activity that is over by what follows it: a Membership or a Tombstone.
    void reap();
    void replace_formation(const Formation& formation, Serial serial);
    void add_tombstone(const Activity& activity, Serial serial);
    const Tombstone* tombstone_of(GroupId group) const;
    void prune_watches();

    Context context_;
    std::map<Serial, std::shared_ptr<Formation>> formations_;
    std::map<GroupId, std::shared_ptr<Membership>> memberships_;
    std::deque<Tombstone> tombstones_;                   ///< The latest first.
    std::map<std::uint64_t, std::uint64_t> constructs_;  ///< How many there were with each name and list.
    /// Messages for constructs that have not been called here yet. If such a construct ends before the
    /// launcher has given all contacts, these hold the only addresses of the members that wait.
    std::deque<Message> early_;
    Serial last_serial_ = 0;
    std::shared_ptr<InvitationHandler> invitation_handler_;
    std::deque<Invitation> invitations_;
    bool has_unneeded_watches_ = false;
};

}  // namespace braid::group
