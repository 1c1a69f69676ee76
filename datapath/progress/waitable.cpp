#include "datapath/progress/waitable.hpp"

namespace braid::progress {

Waitable::~Waitable() {
    if (wait_descriptor_ == nullptr) return;
    const Domain::Entry entry(*domain_);
    wait_descriptor_.reset();
}

int Waitable::descriptor() {
    const Domain::Entry entry(*domain_, Domain::Entry::Manner::quiet);
    entry.require();
    if (wait_descriptor_ == nullptr) wait_descriptor_ = std::make_unique<WaitDescriptor>(*domain_);
    return wait_descriptor_->descriptor();
}

Status Waitable::prepare_wait() {
    constexpr int max_passes = 4;
    const Domain::Entry entry(*domain_, Domain::Entry::Manner::quiet);
    if (!entry) return Status::closed;

    bool has_news = take_news();
    for (int pass = 0; !has_news && pass < max_passes && domain_->poll(true); ++pass) {
        domain_->wake_sleepers();
        has_news = take_news();
    }
    const Time wake_by = has_news ? Time{} : domain_->arm();
    if (has_news || take_news()) {
        // The caller will not sleep, so whoever does has to arm the links again.
        domain_->wake_sleepers();
        return Status::again;
    }
    if (wait_descriptor_ != nullptr) wait_descriptor_->sleep_until(wake_by);
    return Status::ok;
}

Queue::Queue(std::shared_ptr<Domain> its_domain) : Waitable(std::move(its_domain)) {
    const Domain::Entry entry(domain(), Domain::Entry::Manner::quiet);
    if (entry) domain().rings().push_back(ring);
}

Queue::~Queue() {
    const Domain::Entry entry(domain(), Domain::Entry::Manner::quiet);
    if (entry) ring.unlink();
}

Status Queue::wait(Timeout timeout, Completion* next) {
    const Domain::Entry entry(domain());
    if (!entry) return Status::closed;
    if (!interrupter_ || !*interrupter_) {
        const std::lock_guard lock(interrupt_mutex_);
        interrupter_.emplace();
    }
    if (!ring.empty() && ++reads_ % reads_per_pass == 0) domain().poll();

    const auto is_over = [&] { return !ring.empty() || take_interrupt(); };
    if (!domain().wait(timeout, is_over, &*interrupter_)) {
        return Status::timed_out;
    }
    if (ring.empty()) return Status::interrupted;
    if (next != nullptr) ring.take({next, 1}, false);
    return Status::ok;
}

void Queue::interrupt() {
    if (domain().lock().is_forked()) return;
    const std::lock_guard lock(interrupt_mutex_);
    interrupted_.store(true, std::memory_order_relaxed);
    if (interrupter_) interrupter_->signal();
}

bool Queue::take_interrupt() {
    if (!interrupted_.load(std::memory_order_relaxed)) return false;
    const std::lock_guard lock(interrupt_mutex_);
    interrupted_.store(false, std::memory_order_relaxed);
    if (interrupter_) interrupter_->clear();
    return true;
}

Status Counter::wait(std::uint64_t threshold, Timeout timeout) {
    const Domain::Entry entry(domain());
    if (!entry) return Status::closed;
    const std::uint64_t known_failures = failures_reported;
    const auto is_over = [&] { return value.successes >= threshold || value.failures != known_failures; };
    if (!domain().wait(timeout, is_over)) return Status::timed_out;
    if (value.successes >= threshold) return Status::ok;
    failures_reported = value.failures;
    return Status::operation_failed;
}

}  // namespace braid::progress
