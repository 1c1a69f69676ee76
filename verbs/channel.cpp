#include "verbs/channel.hpp"

#include <fcntl.h>

#include "verbs/errors.hpp"

namespace braid::verbs {

Channel::Channel(const Context& context)
    : channel_(
          require(ibv_create_comp_channel(context.get()), context.label(), "make a completion channel")) {
    check(fcntl(descriptor(), F_SETFL, O_NONBLOCK), context.label(), "set up its completion channel");
}

unsigned Channel::drain() noexcept {
    unsigned events = 0;
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    while (ibv_get_cq_event(get(), &queue, &unused) == 0) {
        // At once, because destroying a queue waits for ever for an event that is not acknowledged.
        ibv_ack_cq_events(queue, 1);
        ++events;
    }
    return events;
}

}  // namespace braid::verbs
