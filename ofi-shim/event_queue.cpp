#include "ofi-shim/event_queue.hpp"

#include <cstring>

namespace braid::ofi {
namespace {

const char* explain(EventQueue& /*queue*/, int error, const void* /*data*/, char* buffer,
                    std::size_t capacity) {
    return error_text(fi_strerror(error), buffer, capacity);
}

template <class Entry>
void fill(std::string& bytes, const Entry& entry, ConstBytes tail = {}) {
    bytes.assign(reinterpret_cast<const char*>(&entry), sizeof entry);
    if (!tail.empty()) bytes.append(reinterpret_cast<const char*>(tail.data()), tail.size());
}

/// fi_eq_cm_entry, less its flexible array.
struct ConnectionEntry {
    fid* object;
    fi_info* info;
};
static_assert(sizeof(ConnectionEntry) == sizeof(fi_eq_cm_entry));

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
    // Only the first push allocates.
    if (wakeup_queue_->push({}) != Status::ok) throw std::bad_alloc();
    clear_wakeup();
}

ssize_t EventQueue::read(std::uint32_t* kind, void* buffer, std::size_t length, std::uint64_t flags) {
    const std::lock_guard lock(mutex_);
    if (events_.empty()) return -FI_EAGAIN;
    Event& event = events_.front();
    if (event.error != 0) return -FI_EAVAIL;
    // Private data is cut to the caller's buffer.
    if (length < (event.connection != nullptr ? sizeof(ConnectionEntry) : event.bytes.size()))
        return -FI_ETOOSMALL;

    if (kind != nullptr) *kind = event.kind;
    const std::size_t size = event.bytes.copy(static_cast<char*>(buffer), length);
    if ((flags & FI_PEEK) != 0) return size;
    std::ignore = event.info.release();  // It is the caller's now.
    pop();
    return size;
}

ssize_t EventQueue::read_blocking(std::uint32_t* kind, void* buffer, std::size_t length, int timeout,
                                  std::uint64_t flags) {
    const Deadline deadline(timeout);
    ssize_t result = 0;
    do {
        result = read(kind, buffer, length, flags);
    } while (result == -FI_EAGAIN && wakeup_queue_->wait(deadline.remaining()) == Status::ok);
    return result;
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t flags) {
    const std::lock_guard lock(mutex_);
    if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
    const Event& event = events_.front();
    fi_eq_entry failed{};
    std::memcpy(&failed, event.bytes.data(), sizeof failed);

    const bool has_size = fabric_->api_version >= FI_VERSION(1, 5);
    const std::string_view data = std::string_view(event.bytes).substr(sizeof failed);
    const std::span<char> out = error_data_buffer(*entry, has_size, error_data_);
    entry->fid = failed.fid;
    entry->context = failed.context;
    entry->data = failed.data;
    entry->err = entry->prov_errno = event.error;
    entry->err_data = out.data();
    const std::size_t size = data.copy(out.data(), out.size());
    if (has_size) entry->err_data_size = size;
    if ((flags & FI_PEEK) == 0) pop();
    return sizeof *entry;
}

ssize_t EventQueue::write(std::uint32_t kind, const void* buffer, std::size_t length,
                          std::uint64_t /*flags*/) {
    push({kind, std::string(static_cast<const char*>(buffer), length)});
    return length;
}

void EventQueue::report(std::uint32_t kind, const fi_eq_entry& entry, int error) {
    Event event{.kind = kind, .error = error};
    fill(event.bytes, entry);
    push(std::move(event));
}

EventQueue::Events EventQueue::reserve(std::size_t count) {
    Events reserved(count);
    for (Event& event : reserved) event.bytes.reserve(sizeof(fi_eq_entry) + max_private_data);
    return reserved;
}

void EventQueue::report_connection(Events& reserved, std::uint32_t kind, struct fid& object,
                                   ConstBytes private_data, Info info) {
    Event& event = reserved.front();
    fill(event.bytes, ConnectionEntry{&object, info.get()}, private_data);
    event.kind = kind;
    event.connection = &object;
    event.info = std::move(info);
    push_first_of(reserved);
}

void EventQueue::report_failure(Events& reserved, struct fid& object, int error, ConstBytes private_data) {
    Event& event = reserved.front();
    fill(event.bytes, fi_eq_entry{.fid = &object, .context = object.context}, private_data);
    event.error = error;
    event.connection = &object;
    push_first_of(reserved);
}

// Requests are rejected after `mutex_` is released. Rejecting takes the listener's domain lock, and the
// listener holds that lock while it reports here.
void EventQueue::forget(const struct fid* object) {
    Events dropped;
    {
        const std::lock_guard lock(mutex_);
        for (auto next = events_.begin(); next != events_.end();) {
            const auto event = next++;
            if (event->connection == object) dropped.splice(dropped.end(), events_, event);
        }
        clear_wakeup();
    }
    for (const Event& event : dropped) {
        if (event.info) fi_close(event.info->handle);
    }
}

void EventQueue::push(Event event) {
    Events one;
    one.push_back(std::move(event));
    push_first_of(one);
}

void EventQueue::push_first_of(Events& events) {
    const std::lock_guard lock(mutex_);
    events_.splice(events_.end(), events, events.begin());
    if (events_.size() == 1) wakeup_queue_->push({});
}

void EventQueue::pop() noexcept {
    events_.pop_front();
    clear_wakeup();
}

void EventQueue::clear_wakeup() noexcept {
    Completion wakeup;
    if (events_.empty()) wakeup_queue_->poll({&wakeup, 1});
}

}  // namespace braid::ofi
