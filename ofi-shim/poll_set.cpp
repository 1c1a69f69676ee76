#include "ofi-shim/poll_set.hpp"

namespace braid::ofi {
namespace {

fi_ops_poll poll_ops{
    .size = sizeof(fi_ops_poll),
    .poll = call<&PollSet::poll>,
    .poll_add = call<&PollSet::add>,
    .poll_del = call<&PollSet::remove>,
};

}  // namespace

PollSet::PollSet(Domain& domain, const fi_poll_attr& attributes, void* context)
    : Object(FI_CLASS_POLL, context), domain_(domain) {
    require(attributes.flags == 0, FI_EINVAL, "fi_poll_open takes no flags");
    ops = &poll_ops;
}

bool PollSet::Member::has_news() noexcept {
    if (queue) return queue->core->wait(Timeout::zero()) == Status::ok;
    const braid::Counter::Value now = counter->core->read();
    return std::exchange(seen, now) != now;
}

int PollSet::poll(void** contexts, int capacity) {
    const std::lock_guard lock(mutex_);
    int count = 0;
    for (Member& member : members_) {
        if (count < capacity && member.has_news()) contexts[count++] = member.object->context;
    }
    return count;
}

int PollSet::add(struct fid* object, std::uint64_t /*flags*/) {
    Member member{object};
    if (object->fclass == FI_CLASS_CQ) {
        member.queue = Use(object_of<CompletionQueue>(object));
    } else {
        require(object->fclass == FI_CLASS_CNTR, FI_EINVAL,
                "a poll set takes completion queues and counters");
        member.counter = Use(object_of<Counter>(object));
    }
    const std::lock_guard lock(mutex_);
    members_.push_back(std::move(member));
    return 0;
}

int PollSet::remove(struct fid* object, std::uint64_t /*flags*/) {
    const std::lock_guard lock(mutex_);
    const auto removed =
        std::erase_if(members_, [&](const Member& member) { return member.object == object; });
    return removed > 0 ? 0 : -FI_EINVAL;
}

}  // namespace braid::ofi
