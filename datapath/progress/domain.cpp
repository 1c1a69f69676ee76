#include "datapath/progress/domain.hpp"

#include "datapath/progress/endpoint.hpp"
#include "datapath/progress/progress_thread.hpp"
#include "datapath/progress/wait_descriptor.hpp"
#include "driver/device_memory.hpp"
#include "driver/registration.hpp"

namespace braid::progress {

namespace {

bool needs_thread(const Settings& settings, const Platform& platform) {
    return settings.progress == Progress::automatic && platform.needs_progress_thread();
}

}  // namespace

Domain::Domain(Settings settings, std::unique_ptr<Platform> platform)
    : lock_(settings.threading == Threading::safe, needs_thread(settings, *platform)),
      settings_(std::move(settings)),
      platform_(std::move(platform)),
      transports_(*platform_, flush_alarm(), settings_.peer_timeout),
      handles_(regions_, platform_->registration_cache(), settings_),
      staging_(settings_.gpu_path) {
    transports_.network().on_descriptors_changed([this] {
        drop_old_descriptors();
        add_new_descriptors();
        transports_.count_links();
        wake_sleepers();
    });
}

Domain::~Domain() {
    if (progress_thread_ != nullptr) progress_thread_->release(*this);
}

std::shared_ptr<Domain> make_domain(const Settings& settings, std::unique_ptr<Platform> platform) {
    // A child's copy is left as it is: its progress thread does not exist there.
    const auto destroy = [](Domain* domain) {
        if (!domain->lock().is_forked()) delete domain;
    };
    return {new Domain(settings, std::move(platform)), destroy};
}

Time next_deadline(Domain& domain) noexcept {
    const Domain::Entry entry(domain, Domain::Entry::Manner::quiet);
    return domain.deadline();
}

void Domain::Entry::require() const {
    if (entered_) return;
    if (&domain_ == &inert<Domain>()) throw_moved_from();
    throw Error(Status::closed, "this domain belongs to the parent process; open a new one");
}

bool Domain::finish_entering(Entry::Manner manner) {
    const bool is_quiet = manner == Entry::Manner::quiet;
    const std::uint8_t found = lock_.finish_entering(is_quiet ? DomainLock::watched : 0);
    if ((found & DomainLock::forked) != 0) return false;
    if ((found & DomainLock::thread_asleep) != 0) progress_thread_->wake();
    if ((found & DomainLock::asked) != 0) answer_inspector();
    if (!is_quiet) wake_sleepers();
    return true;
}

void Domain::add(Endpoint& endpoint) {
    const bool is_real = platform_->needs_progress_thread();
    if (is_real && statistics_segment_ == nullptr && progress_thread_ == nullptr) {
        statistics_segment_ = inspect::StatisticsSegment::open(needs_thread(settings_, *platform_));
    }
    if (needs_thread(settings_, *platform_) && progress_thread_ == nullptr) {
        if (!flush_timer_.open()) throw_descriptor_error();
        std::shared_ptr<ProgressThread> thread = ProgressThread::acquire();
        thread->adopt(*this);
        progress_thread_ = std::move(thread);
    }
    add_new_descriptors();
    endpoints_.push_back(&endpoint);
    transports_.close_unused();
}

void Domain::remove(Endpoint& endpoint) {
    std::erase(endpoints_, &endpoint);
    drop_old_descriptors();
    transports_.close_unused();
}

// The region is found anew on each pass, since another thread may close it meanwhile.
void Domain::end_one_sided_access(std::uint64_t key) {
    const auto has_ended = [&] {
        memory::Region* region = regions_.find(key);
        if (region == nullptr) return true;
        region->one_sided = false;
        bool is_free = true;
        for (Endpoint* endpoint : endpoints_) is_free &= endpoint->engine().evict_export(*region);
        return is_free && region->handle->registrations().end_one_sided_access();
    };
    wait(forever, has_ended);
}

// What the new path needs of CUDA is done here, and not in a poll.
void Domain::set_gpu_path(GpuPath path) {
    if (path == GpuPath::direct && staging_.path() != path) devices_.prepare_direct_path();
    platform_->set_gpu_path(path);
    staging_.set_path(path);
    for (const auto& [start, region] : regions_.on_devices().all())
        staging_.pool_for(*region->handle->device());
}

void Domain::add_new_descriptors() {
    for (const int descriptor : transports_.descriptors()) {
        if (std::ranges::count(descriptors_, descriptor) != 0) continue;
        descriptors_.push_back(descriptor);
        for (WaitDescriptor& waiter : wait_descriptors_) waiter.add(descriptor);
    }
}

void Domain::drop_old_descriptors() {
    const std::vector<int>& in_use = transports_.descriptors();
    std::erase_if(descriptors_, [&](int descriptor) {
        if (std::ranges::count(in_use, descriptor) != 0) return false;
        for (WaitDescriptor& waiter : wait_descriptors_) waiter.remove(descriptor);
        return true;
    });
}

void Domain::yield() {
    const bool is_wanted = lock_.is_wanted();
    lock_.leave();
    if (is_wanted) {
        lock_.give_way();
    } else {
        yield_policy_.yield(*platform_);
    }
    enter(Entry::Manner::quiet);
    if (serves_request_pipe()) check_request_pipe();
}

[[gnu::cold]] void Domain::answer_inspector() {
    statistics_segment_->begin_answer();
    try_to_grow([&] {
        std::vector<EndpointSnapshot> snapshots;
        snapshots.reserve(endpoints_.size());
        for (const Endpoint* endpoint : endpoints_) {
            snapshots.push_back({driver::pack(endpoint->address()), platform_->now(),
                                 endpoint->collect_statistics(), endpoint->engine().peer_statistics()});
        }
        statistics_segment_->end_answer(snapshots);
    });
}

// It takes a system call, so at most one for each tick of the coarse clock.
[[gnu::noinline]] void Domain::check_request_pipe() {
    const Time coarse = platform_->coarse_now();
    if (std::exchange(request_pipe_checked_at_, coarse) != coarse && statistics_segment_->take_requests())
        answer_inspector();
}

void Domain::forget_closed_descriptors() {
    if (progress_thread_ != nullptr) progress_thread_->synchronize();
}

}  // namespace braid::progress
