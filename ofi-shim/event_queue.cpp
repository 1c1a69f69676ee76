#include "ofi-shim/event_queue.hpp"

#include <cstring>

namespace braid::ofi {
namespace {

const char* explain(EventQueue& /*queue*/, int error, const void* /*data*/, char* buffer,
                    std::size_t capacity) {
    return error_text(fi_strerror(error), buffer, capacity);
}

fi_ops_eq event_ops{
    .size = sizeof(fi_ops_eq),
    .read = call<&EventQueue::read>,
    .readerr = call<&EventQueue::read_error>,
    .write = call<&EventQueue::write>,
    .sread = call<&EventQueue::read_blocking>,
    .strerror = call<&explain>,
};

}  // namespace

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : Object(FI_CLASS_EQ, context),
      fabric_(fabric),
      wakeup_domain_({.progress = Progress::manual, .threading = Threading::safe}),
      wakeup_queue_(wakeup_domain_),
      wait_object_(wakeup_queue_, attributes.wait_obj, attributes.wait_set) {
    ops = &event_ops;
}

ssize_t EventQueue::read(std::uint32_t* kind, void* buffer, std::size_t length, std::uint64_t flags) {
    const std::lock_guard lock(mutex_);
    if (events_.empty()) return -FI_EAGAIN;
    const Event& event = events_.front();
    if (event.error != 0) return -FI_EAVAIL;
    if (length < event.bytes.size()) return -FI_ETOOSMALL;

    if (kind != nullptr) *kind = event.kind;
    const std::size_t size = event.bytes.copy(static_cast<char*>(buffer), length);
    if ((flags & FI_PEEK) == 0) pop();
    return size;
}

ssize_t EventQueue::read_blocking(std::uint32_t* kind, void* buffer, std::size_t length, int timeout,
                                  std::uint64_t flags) {
    const Deadline deadline(timeout);
    ssize_t result = 0;
    do {
        result = read(kind, buffer, length, flags);
    } while (result == -FI_EAGAIN && wakeup_queue_.wait(deadline.remaining()) == Status::ok);
    return result;
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t flags) {
    const std::lock_guard lock(mutex_);
    if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
    const Event& event = events_.front();
    fi_eq_entry failed{};
    std::memcpy(&failed, event.bytes.data(), sizeof failed);
    *entry = {failed.fid, failed.context, failed.data, event.error, event.error, entry->err_data, 0};
    if ((flags & FI_PEEK) == 0) pop();
    return sizeof *entry;
}

ssize_t EventQueue::write(std::uint32_t kind, const void* buffer, std::size_t length,
                          std::uint64_t /*flags*/) {
    push({kind, std::string(static_cast<const char*>(buffer), length)});
    return length;
}

void EventQueue::report(std::uint32_t kind, const fi_eq_entry& entry, int error) {
    push({kind, std::string(reinterpret_cast<const char*>(&entry), sizeof entry), error});
}

void EventQueue::push(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    if (events_.size() == 1) wakeup_queue_.push({});
}

void EventQueue::pop() noexcept {
    events_.pop_front();
    Completion wakeup;
    if (events_.empty()) wakeup_queue_.poll({&wakeup, 1});
}

}  // namespace braid::ofi
