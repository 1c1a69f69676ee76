#include "ofi-shim/waiting.hpp"

#include <algorithm>

#include "ofi-shim/completion_queue.hpp"
#include "ofi-shim/counter.hpp"
#include "ofi-shim/event_queue.hpp"

namespace braid::ofi {
namespace {

/// Every kind that sleeps is a descriptor underneath.
fi_wait_obj supported(fi_wait_obj kind) {
    require(kind != FI_WAIT_MUTEX_COND && kind <= FI_WAIT_POLLFD, FI_ENOSYS,
            "Braid lacks this kind of wait object; use FI_WAIT_FD");
    return kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
}

template <class Source>
int control_wait(Source& source, fi_wait_obj kind, int command, void* argument) {
    if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
    if (argument == nullptr) return -FI_EINVAL;
    if (command == FI_GETWAITOBJ) {
        *static_cast<fi_wait_obj*>(argument) = kind;
        return 0;
    }
    if (kind == FI_WAIT_FD) {
        *static_cast<int*>(argument) = source.descriptor();
        return 0;
    }
    if (kind != FI_WAIT_POLLFD) return -FI_ENODATA;

    auto& list = *static_cast<fi_wait_pollfd*>(argument);
    list.change_index = 1;  // The one descriptor never changes.
    if (std::exchange(list.nfds, 1) == 0) return -FI_ETOOSMALL;
    list.fd[0] = {.fd = source.descriptor(), .events = POLLIN};
    return 0;
}

fi_ops_wait wait_ops{.size = sizeof(fi_ops_wait), .wait = call<&WaitSet::wait>};

}  // namespace

Timeout Deadline::remaining() const noexcept {
    if (timeout_ == forever) return forever;
    return std::max(Timeout::zero(), timeout_ - (std::chrono::steady_clock::now() - start_));
}

WaitSet::WaitSet(Fabric& fabric, const fi_wait_attr& attributes, void* context)
    : Object(FI_CLASS_WAIT, context), fabric_(fabric), kind_(supported(attributes.wait_obj)) {
    require(kind_ != FI_WAIT_NONE && kind_ != FI_WAIT_SET, FI_EINVAL, "a wait set needs a wait object");
    require(attributes.flags == 0, FI_EINVAL, "fi_wait_open takes no flags");
    ops = &wait_ops;
}

int WaitSet::control(int command, void* argument) {
    return control_wait(core, kind_, command, argument);
}

int WaitSet::wait(int timeout) noexcept {
    return -error_number(core.wait(timeout_of(timeout)));
}

WaitObject::WaitObject(Placement& source, fi_wait_obj kind, fid_wait* set)
    : source_(source), kind_(supported(kind)) {
    if (kind_ != FI_WAIT_SET) return;
    require(set != nullptr, FI_EINVAL, "FI_WAIT_SET needs wait_set");
    set_ = Use(object_of<WaitSet>(set));
    set_->core.add(source_.fix());
}

WaitObject::~WaitObject() {
    if (set_) set_->core.remove(source_.fix());
}

int WaitObject::control(int command, void* argument) {
    return set_ ? set_->control(command, argument) : control_wait(source_.fix(), kind_, command, argument);
}

Status WaitObject::prepare() noexcept {
    if (kind_ == FI_WAIT_NONE) return Status::invalid_argument;
    return set_ ? set_->core.prepare_wait() : source_.fix().prepare_wait();
}

Status prepare_wait(fid& object) noexcept {
    switch (object.fclass) {
    case FI_CLASS_CQ: return object_of<CompletionQueue>(&object).wait_object.prepare();
    case FI_CLASS_CNTR: return object_of<Counter>(&object).wait_object.prepare();
    case FI_CLASS_EQ: return object_of<EventQueue>(&object).wait_object().prepare();
    case FI_CLASS_WAIT: return object_of<WaitSet>(&object).core.prepare_wait();
    default: return Status::invalid_argument;
    }
}

}  // namespace braid::ofi
