#include "verbs/async_events.hpp"

#include <fcntl.h>

#include "driver/log.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {

AsyncEvents::AsyncEvents(ibv_context* context, std::string label)
    : context_(context), label_(std::move(label)) {
    check(fcntl(context->async_fd, F_SETFL, O_NONBLOCK), label_, "set up its asynchronous events");
}

AsyncEvents::Summary AsyncEvents::read() noexcept {
    const std::lock_guard lock(mutex_);
    ibv_async_event event{};
    while (!summary_.is_fatal && ibv_get_async_event(context_, &event) == 0) {
        // At once, because destroying a queue waits for ever for an event that is not acknowledged.
        ibv_ack_async_event(&event);
        logf(LogLevel::debug, "{}: the device reports: {}", label_, ibv_event_type_str(event.event_type));
        switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL: summary_.is_fatal = true; break;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_GID_CHANGE: ++summary_.port_changes; break;
        default: break;  // The owner of a queue that fails learns of it from completions.
        }
    }
    return summary_;
}

}  // namespace braid::verbs
