// Process groups: the peers' addresses, and their failures. Link with `pkg-config braid-group`.
//
//     braid::group::Process process(endpoint.address());
//     const braid::group::Group world = process.world().value();
//     const std::vector<braid::PeerId> ids = world.insert_into(peers);
//
// Each operation has two forms. One blocks and returns the result. The other returns at once and passes
// the result to a callback, which always runs, exactly once. Callbacks and handlers run one at a time on
// the Process's progress thread, where a blocking call fails with would_deadlock. Any thread may call.
// Once the Process is gone, a callback runs at once on the caller's thread.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <braid/address.hpp>
#include <braid/domain.hpp>
#include <braid/format.hpp>
#include <braid/types.hpp>

namespace braid::group {

inline constexpr std::size_t max_members = 16'384;
inline constexpr std::size_t max_name_size = 255;
inline constexpr Timeout default_timeout = std::chrono::seconds(60);

/// How an operation ended. Values are stable: they travel in messages.
enum class Outcome : std::uint8_t {
    ok = 0,
    timed_out = 1,       ///< Here, or at a member that the operation needed.
    declined = 2,        ///< An invitation was declined, and no handler handled that.
    member_failed = 3,   ///< A member died or gave up, and no handler handled that.
    leader_failed = 4,   ///< The inviter died before it proposed the members.
    excluded = 5,        ///< The others went on without this process.
    left = 6,            ///< This process has left or destructed the group.
    busy = 7,            ///< Another operation on the group is in progress.
    would_deadlock = 8,  ///< A blocking call from a handler or a callback. Nothing was done.
    no_launcher = 9,     ///< No PMIx launcher started this process, or it cannot be reached.
    invalid_argument = 10,
    closed = 11,  ///< The Process is destroyed, or belongs to the parent of a fork.
};

/// The enumerator's name.
BRAID_API const char* to_string(Outcome outcome) noexcept;

struct [[nodiscard]] Result {
    Outcome outcome = Outcome::ok;
    std::string message{};  ///< Of a failure: one line that names the cause.

    explicit operator bool() const noexcept { return outcome == Outcome::ok; }
    /// Throws Error with the message, unless the outcome is ok.
    BRAID_API void check() const;
};

struct Member {
    Address address{};  ///< Of its endpoint: where to send data.
    Address contact{};  ///< Of its Process: where to invite it.

    bool operator==(const Member&) const = default;
};

struct Event {
    enum class Kind : std::uint8_t {
        // Failures, on which the handler gives a verdict.
        failed,     ///< It died, fell silent for the peer timeout, or ended without leaving.
        declined,   ///< It turned its invitation down.
        timed_out,  ///< It missed Options::answer_timeout, or its own call timed out.
        // Notifications, only with Options::notify. The verdict is ignored.
        joined,
        left,
    };

    Kind kind = Kind::failed;
    std::string group{};
    std::size_t rank = 0;  ///< While the group forms: its rank if no other member is dropped.
    Member member{};       ///< As much as is known of it.
    bool forming = false;  ///< Only the leader gets such events, and it may invite a replacement.
    std::string message{};
};

enum class Verdict : std::uint8_t {
    handled,        ///< Go on without that member, and with whoever the handler has invited.
    cannot_handle,  ///< End the operation with the failure. No further event of this group follows.
};

/// For construct, invite and join. The handler stays with the group for its whole life. A member of a formed
/// group that does not handle a failure is out of that group, and its later calls return the failure.
struct Options {
    Timeout timeout = default_timeout;
    /// How long the leader waits for each member before it counts that one as timed out.
    Timeout answer_timeout = forever;
    /// Gets each failure that blocks an operation. With no handler, the failure ends the operation.
    std::function<Verdict(const Event&)> handler{};
    /// Also tell the handler who joins and leaves, and of failures between operations.
    bool notify = false;
};

class Runtime;

/// A formed group. Its members and their ranks are the same everywhere and never change, whoever leaves or
/// fails. Copies name the same membership, and destroying them does not end it.
class BRAID_API Group {
public:
    using Callback = std::function<void(const Result&)>;

    /// A group with no members, on which every operation fails.
    Group() = default;

    const std::string& name() const noexcept;
    std::size_t rank() const noexcept;
    std::size_t size() const noexcept { return members().size(); }
    /// By rank.
    const std::vector<Member>& members() const noexcept;
    /// Inserts every member's address, and returns the ids by rank. In an empty table, id and rank are equal.
    std::vector<PeerId> insert_into(AddressTable& peers) const;

    /// Waits for all remaining members. After timed_out, the next call resumes the same barrier.
    Result barrier(TimeLimit timeout = default_timeout) const;
    void barrier(TimeLimit timeout, Callback done) const;

    /// Removes this process, even if the call times out before the leader is told. The others continue.
    Result leave(TimeLimit timeout = default_timeout) const;
    void leave(TimeLimit timeout, Callback done) const;

    /// A last barrier, which ends the group. After timed_out, call it again or leave.
    Result destruct(TimeLimit timeout = default_timeout) const;
    void destruct(TimeLimit timeout, Callback done) const;

private:
    friend class Runtime;

    struct State;
    const State& state() const noexcept;

    std::shared_ptr<const State> state_;
};

/// The result of forming a group.
struct [[nodiscard]] Formed : Result {
    Group group{};

    /// The group. Throws Error if there is none.
    Group value() const {
        check();
        return group;
    }
};

/// Pass it to Process::join() or Process::decline(), at any time and on any thread.
struct Invitation {
    std::string group{};
    Member inviter{};
    std::uint64_t serial = 0;  ///< Unique among the invitations that this Process has received.
};

/// This process's place in its job.
struct Placement {
    std::size_t rank = 0;
    std::size_t size = 0;
};

struct ProcessOptions {
    /// For the Process's own endpoint. peer_timeout is how long a silent member takes to count as failed.
    Settings settings = Settings::from_environment();
    /// Listen on this bare `ip:port`, which is then all that an inviter needs.
    std::optional<Address> listen{};
    /// Turn it off in a process that merely inherited a rank's environment.
    bool use_launcher = true;
};

/// This process, as a member of groups. It has a domain, an endpoint and a progress thread of its own.
class BRAID_API Process {
public:
    using Callback = std::function<void(const Formed&)>;

    /// `address` is what the other members get as Member::address. Throws Error.
    explicit Process(const Address& address, const ProcessOptions& options = {});
    /// One rank of a job that has no launcher. Rank 0 listens on `root`, a bare `ip:port`, unless
    /// ProcessOptions::listen is set, and the others find each other through it. They may start in any order.
    Process(const Address& address, Placement placement, const Address& root,
            const ProcessOptions& options = {});
    Process(Process&&) noexcept = default;
    Process& operator=(Process&& other) noexcept;
    /// Ends pending operations with `closed`. In groups that it has not left, it counts as failed.
    ~Process();

    /// What others invite. Pass it on as text or bytes, like any address.
    Address contact() const noexcept;
    /// Nothing without a launcher or a root.
    std::optional<Placement> placement() const noexcept;

    /// Constructs the group "world" of all the job's ranks, in their order.
    Formed world(Options options = {});
    void world(Options options, Callback done);

    /// All members call it with the same name and list, which gives their ranks. Each one's nth such call
    /// matches the others' nth. The first in the list that is alive leads.
    Formed construct(std::string name, std::vector<std::size_t> launcher_ranks, Options options = {});
    void construct(std::string name, std::vector<std::size_t> launcher_ranks, Options options, Callback done);
    /// The same with no need of a launcher. The contacts are full addresses.
    Formed construct(std::string name, std::vector<Address> contacts, Options options = {});
    void construct(std::string name, std::vector<Address> contacts, Options options, Callback done);

    /// Forms a group of this process, as leader and rank 0, and those that join. Invitations that cross, with
    /// the same name and the same processes, form one group, which one of the inviters leads.
    ///
    /// If this process leads a group of that name that is still forming, they are invited into that one, and
    /// the call ends with it. Of the options only the timeouts then apply, to their answers. From the
    /// handler of a failure, the first of them takes the rank of the member that was lost.
    Formed invite(std::string name, std::vector<Address> contacts, Options options = {});
    void invite(std::string name, std::vector<Address> contacts, Options options, Callback done);

    /// Invitations wait until there is a handler.
    void on_invitation(std::function<void(const Invitation&)> handler);
    /// Accepts, and ends when the whole group has formed.
    Formed join(const Invitation& invitation, Options options = {});
    void join(const Invitation& invitation, Options options, Callback done);
    /// Never blocks. It does nothing once the invitation is accepted.
    void decline(const Invitation& invitation);

private:
    std::shared_ptr<Runtime> runtime_;
};

using braid::operator<<;  // NOLINT(misc-unused-using-decls): for argument-dependent lookup.

}  // namespace braid::group

template <>
struct braid::printing::TextOf<braid::group::Outcome> {
    static const char* of(group::Outcome outcome) noexcept { return group::to_string(outcome); }
};

template <class Result>
    requires std::same_as<Result, braid::group::Result> || std::same_as<Result, braid::group::Formed>
struct braid::printing::TextOf<Result> {
    static std::string of(const Result& result) {
        const std::string name = group::to_string(result.outcome);
        return result.message.empty() ? name : name + ": " + result.message;
    }
};
