#include "datapath/progress/domain.hpp"

#include "datapath/progress/endpoint.hpp"
#include "datapath/progress/keeper.hpp"
#include "datapath/progress/watch.hpp"

namespace braid::progress {

namespace {

bool needs_keeper(const Settings& settings, const Platform& platform) {
    return settings.progress == Progress::automatic && platform.needs_keeper_thread();
}

}  // namespace

Domain::Domain(Settings settings, std::unique_ptr<Platform> platform)
    : gate_(settings.threading == Threading::safe, needs_keeper(settings, *platform)),
      settings_(std::move(settings)),
      platform_(std::move(platform)),
      clock_(*platform_) {}

Domain::~Domain() {
    if (keeper_ != nullptr) keeper_->release(*this);
}

std::shared_ptr<Domain> make_domain(const Settings& settings, std::unique_ptr<Platform> platform) {
    // A child's copy is left as it is: its keeper does not exist there.
    const auto destroy = [](Domain* domain) {
        if (!domain->gate().is_forked()) delete domain;
    };
    return {new Domain(settings, std::move(platform)), destroy};
}

Time next_deadline(Domain& domain) noexcept {
    const Domain::Entry entry(domain, Domain::Entry::Manner::quiet);
    return domain.deadline();
}

void Domain::Entry::require() const {
    if (!entered_) throw Error(Status::closed, "this domain belongs to the parent process; open a new one");
}

bool Domain::finish_entering(Entry::Manner manner) {
    const bool is_quiet = manner == Entry::Manner::quiet;
    const std::uint8_t found = gate_.finish_entering(is_quiet ? Gate::watched : 0);
    if ((found & Gate::forked) != 0) return false;
    if ((found & Gate::keeper_asleep) != 0) keeper_->wake();
    if ((found & Gate::asked) != 0) answer_inspector();
    if (!is_quiet) wake_sleepers();
    return true;
}

void Domain::add(Endpoint& endpoint) {
    const bool is_real = platform_->needs_keeper_thread();
    if (is_real && board_ == nullptr && keeper_ == nullptr) {
        board_ = inspect::Board::open(needs_keeper(settings_, *platform_));
    }
    if (needs_keeper(settings_, *platform_) && keeper_ == nullptr) {
        std::shared_ptr<Keeper> keeper = Keeper::acquire();
        keeper->adopt(*this);
        keeper_ = std::move(keeper);
    }
    for (Watch& watch : watches_) watch.add(endpoint);
    endpoints_.push_back(&endpoint);
}

void Domain::remove(Endpoint& endpoint) {
    for (Watch& watch : watches_) watch.remove(endpoint);
    std::erase(endpoints_, &endpoint);
}

void Domain::yield() {
    if (gate_.is_wanted()) return gate_.give_way();
    courtesy_.yield(*platform_);
    if (settings_.progress == Progress::manual) glance_at_doorbell();
}

[[gnu::cold]] void Domain::answer_inspector() {
    board_->begin_answer();
    try_to_grow([&] {
        std::vector<EndpointSnapshot> snapshots;
        snapshots.reserve(endpoints_.size());
        for (const Endpoint* endpoint : endpoints_) {
            snapshots.push_back({driver::pack(endpoint->address()), platform_->now(),
                                 endpoint->collect_statistics(), endpoint->engine().peer_statistics()});
        }
        board_->end_answer(snapshots);
    });
}

// It takes a system call, so at most one for each tick of the coarse clock.
[[gnu::noinline]] void Domain::glance_at_doorbell() {
    const Entry entry(*this, Entry::Manner::quiet);
    if (!entry || !minds_doorbell()) return;
    const Time coarse = platform_->coarse_now();
    if (std::exchange(glanced_at_, coarse) != coarse && board_->take_questions()) answer_inspector();
}

void Domain::forget_closed_descriptors() {
    if (keeper_ != nullptr) keeper_->synchronize();
}

Time Domain::deadline() {
    Time earliest = never;
    for (Endpoint* endpoint : endpoints_) earliest = std::min(earliest, endpoint->deadline());
    return earliest;
}

}  // namespace braid::progress
