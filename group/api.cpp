// The public classes. Each operation is a Runtime::Call, which is awaited or given a callback.

#include <numeric>

#include "group/runtime.hpp"

namespace braid::group {
namespace {

using Call = Runtime::Call;
using Step = Membership::Step;

Call construct_call(std::string name, std::vector<std::size_t> ranks, Options options) {
    return [name = std::move(name), ranks = std::move(ranks), options = std::move(options)](
               Engine& engine, const Job& job, Done done) {
        const std::optional<Placement> placement = job.placement();
        if (!placement) return engine.refuse(std::move(done), {Outcome::no_launcher, job.absence()});
        const auto explain = [&job, done = std::move(done)](Ending ending) {
            if (ending.result.outcome == Outcome::timed_out) ending.result.message += job.describe_delay();
            done(ending);
        };
        engine.construct(name, ranks, job.name(), *placement, options, explain);
    };
}

Call construct_call(std::string name, std::vector<Address> contacts, Options options) {
    return [name = std::move(name), contacts = std::move(contacts), options = std::move(options)](
               Engine& engine, const Job&, Done done) {
        engine.construct(name, contacts, options, std::move(done));
    };
}

Call invite_call(std::string name, std::vector<Address> guests, Options options) {
    return
        [name = std::move(name), guests = std::move(guests), options = std::move(options)](
            Engine& engine, const Job&, Done done) { engine.invite(name, guests, options, std::move(done)); };
}

Call join_call(const Invitation& invitation, Options options) {
    return [serial = invitation.serial, options = std::move(options)](Engine& engine, const Job&, Done done) {
        engine.join(serial, options, std::move(done));
    };
}

Call step_call(GroupId group, Step step, Timeout timeout) {
    return
        [=](Engine& engine, const Job&, Done done) { engine.begin(group, step, timeout, std::move(done)); };
}

Formed await_group(const std::weak_ptr<Runtime>& runtime, Call call) {
    return Runtime::to_formed(runtime, Runtime::await(runtime.lock().get(), std::move(call)));
}

void submit_group(const std::weak_ptr<Runtime>& runtime, Call call, Process::Callback callback) {
    const auto done = [runtime, callback = std::move(callback)](const Ending& ending) {
        if (callback) callback(Runtime::to_formed(runtime, ending));
    };
    Runtime::submit(runtime.lock().get(), std::move(call), done);
}

/// For calls that have no result.
void tell(const std::shared_ptr<Runtime>& runtime, std::function<void(Engine&)> order) {
    const auto call = [order = std::move(order)](Engine& engine, const Job&, const Done&) { order(engine); };
    Runtime::submit(runtime.get(), call, [](const Ending&) {});
}

template <class State>
Result await_step(const State& state, Step step, Timeout timeout) {
    return Runtime::await(state.runtime.lock().get(), step_call(state.formation.group, step, timeout)).result;
}

template <class State>
void submit_step(const State& state, Step step, Timeout timeout, Group::Callback callback) {
    const auto done = [callback = std::move(callback)](const Ending& ending) {
        if (callback) callback(ending.result);
    };
    Runtime::submit(state.runtime.lock().get(), step_call(state.formation.group, step, timeout), done);
}

std::vector<std::size_t> all_ranks(const std::optional<Placement>& placement) {
    std::vector<std::size_t> ranks(placement ? placement->size : 0);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

Status status_of(Outcome outcome) {
    switch (outcome) {
    case Outcome::timed_out: return Status::timed_out;
    case Outcome::member_failed:
    case Outcome::leader_failed: return Status::peer_died;
    case Outcome::no_launcher: return Status::unsupported;
    case Outcome::would_deadlock:
    case Outcome::invalid_argument: return Status::invalid_argument;
    case Outcome::closed: return Status::closed;
    default: return Status::cancelled;
    }
}

}  // namespace

const char* to_string(Outcome outcome) noexcept {
    switch (outcome) {
    case Outcome::ok: return "ok";
    case Outcome::timed_out: return "timed_out";
    case Outcome::declined: return "declined";
    case Outcome::member_failed: return "member_failed";
    case Outcome::leader_failed: return "leader_failed";
    case Outcome::excluded: return "excluded";
    case Outcome::left: return "left";
    case Outcome::busy: return "busy";
    case Outcome::would_deadlock: return "would_deadlock";
    case Outcome::no_launcher: return "no_launcher";
    case Outcome::invalid_argument: return "invalid_argument";
    case Outcome::closed: return "closed";
    }
    return "unknown";
}

void Result::check() const {
    if (outcome != Outcome::ok) throw Error(status_of(outcome), message);
}

const Group::State& Group::state() const noexcept {
    static const State none;
    return state_ != nullptr ? *state_ : none;
}

const std::string& Group::name() const noexcept {
    return state().formation.name;
}

std::size_t Group::rank() const noexcept {
    return state().formation.rank;
}

const std::vector<Member>& Group::members() const noexcept {
    return state().formation.members;
}

std::vector<PeerId> Group::insert_into(AddressTable& peers) const {
    std::vector<PeerId> ids;
    ids.reserve(size());
    for (const Member& member : members()) ids.push_back(peers.insert(member.address));
    return ids;
}

Result Group::barrier(TimeLimit timeout) const {
    return await_step(state(), Step::barrier, timeout);
}

void Group::barrier(TimeLimit timeout, Callback done) const {
    submit_step(state(), Step::barrier, timeout, std::move(done));
}

Result Group::leave(TimeLimit timeout) const {
    return await_step(state(), Step::leave, timeout);
}

void Group::leave(TimeLimit timeout, Callback done) const {
    submit_step(state(), Step::leave, timeout, std::move(done));
}

Result Group::destruct(TimeLimit timeout) const {
    return await_step(state(), Step::destruct, timeout);
}

void Group::destruct(TimeLimit timeout, Callback done) const {
    submit_step(state(), Step::destruct, timeout, std::move(done));
}

Process::Process(const Address& address, const ProcessOptions& options)
    : runtime_(Runtime::start(address, options, std::nullopt)) {}

Process::Process(const Address& address, Placement placement, const Address& root,
                 const ProcessOptions& options) {
    const Rooted rooted{placement, root};
    rooted.check();
    ProcessOptions own = options;
    if (placement.rank == 0 && !own.listen) own.listen = root;
    runtime_ = Runtime::start(address, own, rooted);
}

Process& Process::operator=(Process&& other) noexcept {
    if (this == &other) return *this;
    if (runtime_ != nullptr) runtime_->stop();
    runtime_ = std::move(other.runtime_);
    return *this;
}

Process::~Process() {
    if (runtime_ != nullptr) runtime_->stop();
}

Address Process::contact() const noexcept {
    return runtime_ != nullptr ? runtime_->contact() : Address{};
}

std::optional<Placement> Process::placement() const noexcept {
    return runtime_ != nullptr ? runtime_->placement() : std::nullopt;
}

Formed Process::world(Options options) {
    return construct("world", all_ranks(placement()), std::move(options));
}

void Process::world(Options options, Callback done) {
    construct("world", all_ranks(placement()), std::move(options), std::move(done));
}

Formed Process::construct(std::string name, std::vector<std::size_t> launcher_ranks, Options options) {
    return await_group(runtime_,
                       construct_call(std::move(name), std::move(launcher_ranks), std::move(options)));
}

void Process::construct(std::string name, std::vector<std::size_t> launcher_ranks, Options options,
                        Callback done) {
    Call call = construct_call(std::move(name), std::move(launcher_ranks), std::move(options));
    submit_group(runtime_, std::move(call), std::move(done));
}

Formed Process::construct(std::string name, std::vector<Address> contacts, Options options) {
    return await_group(runtime_, construct_call(std::move(name), std::move(contacts), std::move(options)));
}

void Process::construct(std::string name, std::vector<Address> contacts, Options options, Callback done) {
    Call call = construct_call(std::move(name), std::move(contacts), std::move(options));
    submit_group(runtime_, std::move(call), std::move(done));
}

Formed Process::invite(std::string name, std::vector<Address> contacts, Options options) {
    return await_group(runtime_, invite_call(std::move(name), std::move(contacts), std::move(options)));
}

void Process::invite(std::string name, std::vector<Address> contacts, Options options, Callback done) {
    Call call = invite_call(std::move(name), std::move(contacts), std::move(options));
    submit_group(runtime_, std::move(call), std::move(done));
}

void Process::on_invitation(std::function<void(const Invitation&)> handler) {
    tell(runtime_, [handler = std::move(handler)](Engine& engine) { engine.on_invitation(handler); });
}

Formed Process::join(const Invitation& invitation, Options options) {
    return await_group(runtime_, join_call(invitation, std::move(options)));
}

void Process::join(const Invitation& invitation, Options options, Callback done) {
    submit_group(runtime_, join_call(invitation, std::move(options)), std::move(done));
}

void Process::decline(const Invitation& invitation) {
    tell(runtime_, [serial = invitation.serial](Engine& engine) { engine.decline(serial); });
}

}  // namespace braid::group
