// The Directory of a job with no launcher. Rank 0, the root, keeps the contacts.
//
// Each other rank asks the root's `ip:port` for rank 0's contact, again and again until the root is up. That
// question registers its sender. Later ones go to the full contact, and the root answers when the
// wanted rank has registered.
#pragma once

#include "group/job.hpp"

namespace braid::group {

/// What a Process is told in place of a launcher's variables.
struct Rooted {
    Placement placement;
    Address root;

    /// Throws Error.
    void check() const;
};

class RootDirectory final : public Job {
public:
    RootDirectory(const Rooted& rooted, const Member& self, Network& network);

    std::optional<Placement> placement() const override { return placement_; }
    /// It leaves the root's address out, which the ranks may spell differently.
    std::string name() const override { return "root"; }
    std::string describe_delay() const override;
    Time deliver(Engine& engine, Time now) override;

    void start_exchange(GroupId group, const std::vector<std::size_t>& ranks, Time limit) override;
    void look_up(GroupId group, Ticket ticket) override;
    void end_exchange(GroupId group) override { exchanges_.erase(group); }
    void on_message(const Message& message) override;
    void on_lost(const Address& contact, Status cause) override;

private:
    struct Exchange {
        std::vector<std::size_t> ranks;
        std::set<Ticket> wanted{};
    };

    bool is_root() const { return placement_.rank == 0; }
    bool is_registered() const { return members_.contains(0); }
    void send(const Address& to, Message message);

    // As any rank.
    Time register_with_root(Time now);
    std::optional<Address> find(std::size_t rank);
    void on_answer(const Message& answer);
    void note_refusal(const std::string& reason);

    // As the root.
    void on_question(const Message& question);
    std::string objection_to(const Message& question) const;
    void answer(const Address& asker, std::size_t rank);

    Placement placement_;
    Address root_;
    Member self_;
    Network& network_;
    std::map<std::size_t, Member> members_;  ///< By rank, as far as they are known.
    std::map<GroupId, Exchange> exchanges_;

    std::set<std::size_t> asked_;
    Time retry_at_{};
    Timeout retry_interval_ = std::chrono::milliseconds(20);
    Status last_failure_ = Status::ok;  ///< Of an attempt to register.
    std::string refusal_;               ///< Why the root has turned this rank away, if it has.

    std::map<std::size_t, Contacts> askers_;  ///< By the rank that they wait for.
};

}  // namespace braid::group
