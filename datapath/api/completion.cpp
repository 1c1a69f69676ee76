#include "datapath/progress/waitable.hpp"

namespace braid {
namespace {

using Entry = progress::Domain::Entry;
using State = progress::Handle<std::shared_ptr<progress::Waitable>>;

progress::Queue& queue_of(const State& state) {
    return static_cast<progress::Queue&>(*state);
}

progress::Counter& counter_of(const State& state) {
    return state != nullptr ? static_cast<progress::Counter&>(*state) : progress::inert<progress::Counter>();
}

Status reserve_in(message::CompletionRing& ring) {
    if (!ring.make_room()) return Status::out_of_memory;
    ring.reserve();
    return Status::ok;
}

}  // namespace

int Waitable::descriptor() {
    return state_->descriptor();
}

Status Waitable::prepare_wait() noexcept {
    return state_->prepare_wait();
}

CompletionQueue::CompletionQueue(Domain& domain)
    : Waitable(std::make_shared<progress::Queue>(required(domain.state_))) {}

std::size_t CompletionQueue::poll(std::span<Completion> out) noexcept {
    return queue_of(state_).poll<false>(out).count;
}

CompletionQueue::Batch CompletionQueue::poll_until_failure(std::span<Completion> out) noexcept {
    return queue_of(state_).poll<true>(out);
}

Completion CompletionQueue::next(TimeLimit timeout) noexcept {
    Completion completion;
    const Status status = queue_of(state_).wait(timeout, &completion);
    return status == Status::ok ? completion : Completion{.status = status};
}

Status CompletionQueue::wait(TimeLimit timeout) noexcept {
    return queue_of(state_).wait(timeout, nullptr);
}

void CompletionQueue::interrupt() noexcept {
    queue_of(state_).interrupt();
}

std::optional<Failure> CompletionQueue::take_failure() noexcept {
    const Entry entry(state_->domain(), Entry::Manner::quiet);
    return entry ? queue_of(state_).ring.take_failure() : std::nullopt;
}

Status CompletionQueue::push(const Completion& completion) noexcept {
    const Entry entry(state_->domain());
    if (!entry) return Status::closed;
    message::CompletionRing& ring = queue_of(state_).ring;
    const Status status = reserve_in(ring);
    if (status == Status::ok) ring.push(completion, nullptr, message::TableId::none);
    return status;
}

Status CompletionQueue::reserve() noexcept {
    const Entry entry(state_->domain());
    return entry ? reserve_in(queue_of(state_).ring) : Status::closed;
}

void CompletionQueue::push_reserved(const Completion& completion) noexcept {
    const Entry entry(state_->domain());
    if (entry) queue_of(state_).ring.push(completion, nullptr, message::TableId::none);
}

Counter::Counter(Domain& domain) : Waitable(std::make_shared<progress::Counter>(required(domain.state_))) {}

Counter::Value Counter::read() noexcept {
    progress::Domain& domain = state_->domain();
    progress::Counter& counter = counter_of(state_);
    const Entry entry(domain);
    if (!entry) return {};
    domain.yield_if_due(domain.poll());
    counter.failures_reported = counter.value.failures;
    return counter.value;
}

void Counter::add(Value amount) noexcept {
    const Entry entry(state_->domain());
    if (!entry) return;
    counter_of(state_).value.successes += amount.successes;
    counter_of(state_).value.failures += amount.failures;
}

void Counter::set_successes(std::uint64_t count) noexcept {
    const Entry entry(state_->domain());
    if (!entry) return;
    counter_of(state_).value.successes = count;
}

void Counter::set_failures(std::uint64_t count) noexcept {
    const Entry entry(state_->domain());
    if (!entry) return;
    counter_of(state_).value.failures = count;
    counter_of(state_).failures_reported = count;
}

Status Counter::wait(std::uint64_t threshold, TimeLimit timeout) noexcept {
    return counter_of(state_).wait(threshold, timeout);
}

}  // namespace braid
