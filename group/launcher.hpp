// The Directory, on PMIx.
//
// The launcher's collective brings the contacts to every host, and is used for nothing else: it can neither
// drop a member nor add one. So when it fails or is slow, each contact is asked for singly.
// A Process's contact never changes, so each set of ranks needs only one collective.
//
// PMIx_Fence is not used, even if the launcher has no groups. A fence cannot be cancelled, so it stays open
// if a rank never enters it, and Open MPI 4.1 then fails as the ranks exit. On one host, the PMIx 4.2 server
// completes the fence twice and mpirun crashes. On several, a daemon gets the fence too late and aborts.
#pragma once

#include "group/job.hpp"
#include "group/mailbox.hpp"
#include "group/pmix.hpp"

namespace braid::group {

class Launcher final : public Job {
public:
    /// Publishes the contact, if there is a launcher. PMIx's answers come back through the mailbox.
    Launcher(const Address& contact, bool is_wanted, std::shared_ptr<Mailbox> mailbox);

    std::optional<Placement> placement() const override;
    std::string name() const override { return pmix_->job(); }
    std::string absence() const override { return absence_; }
    Time deliver(Engine& engine, Time now) override;

    void start_exchange(GroupId group, const std::vector<std::size_t>& ranks, Time limit) override;
    void look_up(GroupId group, Ticket ticket) override;
    void end_exchange(GroupId group) override { exchanges_.erase(group); }

private:
    using Ranks = std::vector<std::size_t>;

    struct Exchange {
        Ranks ranks;
        std::uint64_t collective = 0;
        Time limit{};
        std::set<Ticket> wanted{};
    };

    struct Entry {
        Address contact{};
        Time ask_at{};  ///< `never` while a fetch is pending.
    };

    void on_constructed(std::uint64_t collective, std::size_t ranks, Pmix::Answer answer);
    void ask_for(std::size_t rank);
    void on_value(std::size_t rank, const std::optional<std::string>& text);

    std::shared_ptr<Mailbox> mailbox_;
    std::shared_ptr<Pmix> pmix_;
    std::string absence_;
    std::string key_;
    std::map<GroupId, Exchange> exchanges_;
    std::map<std::uint64_t, bool> has_ended_;  ///< Of each collective that was started.
    std::map<std::size_t, Entry> entries_;     ///< By rank.
};

}  // namespace braid::group
