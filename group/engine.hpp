// The whole protocol of one Process. Calls, messages and the time go in; messages and upcalls come out.
#pragma once

#include "group/membership.hpp"

namespace braid::group {

/// For one thread. Each `done` runs exactly once, from run().
class Engine {
public:
    using InvitationHandler = std::function<void(const Invitation&)>;

    /// How many ended groups it answers for, and how many invitations may wait for an answer.
    static constexpr std::size_t memory = 1024;

    Engine(const Member& self, Network& network, Directory& directory);

    void construct(const std::string& name, const std::vector<Address>& contacts, Options options, Done done);
    /// `job` tells this launch from others.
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

    /// The time of the calls that follow.
    void set_time(Time now) { context_.now = now; }
    /// Fires what is due and makes one upcall. Returns false if there was none to make.
    bool run();
    Time deadline() const;

private:
    using Serial = std::uint64_t;

    /// What is left of a part in a group, to answer for it.
    struct Grave {
        GroupId group = 0;
        Serial serial = 0;
        Epitaph epitaph;
    };

    Formation& open(GroupId id, const std::string& name);
    Formation* find_formation(GroupId id);
    Formation* find_party(std::uint64_t party);
    GroupId next_meeting(std::uint64_t fingerprint);
    // Each of these two passes its objection to `done`.
    bool admits(const std::string& name, std::size_t size, bool has_twins, Done& done);
    bool is_guest_of(GroupId id, const std::string& name, Done& done);

    void on_invite(const Message& message);
    void answer_for(const Epitaph& epitaph, const Message& message);
    void catch_up(GroupId group);
    void reply(const Message& to, Ticket as, Message message);
    bool deliver_invitation();
    void end_farewells(Time due);

    void for_each_activity(const std::function<void(Activity&)>& visit);
    /// Replaces each activity that is over by what follows it: a Membership or a Grave.
    void reap();
    void succeed(const Formation& formation, Serial serial);
    void bury(const Activity& activity, Serial serial);
    const Grave* grave_of(GroupId group) const;
    void prune_watches();

    Context context_;
    std::map<Serial, std::shared_ptr<Formation>> formations_;
    std::map<GroupId, std::shared_ptr<Membership>> memberships_;
    std::deque<Grave> graves_;                           ///< The latest first.
    std::map<std::uint64_t, std::uint64_t> constructs_;  ///< How many there were with each name and list.
    /// For constructs that have not been called here yet. If one then ends before the launcher has named all
    /// members, these are the only way to tell those that wait.
    std::deque<Message> early_;
    Serial last_serial_ = 0;
    std::shared_ptr<InvitationHandler> invitation_handler_;
    std::deque<Invitation> invitations_;
    bool watches_too_many_ = false;
};

}  // namespace braid::group
