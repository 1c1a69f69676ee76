#include "ofi-shim/counter.hpp"

namespace braid::ofi {
namespace {

std::uint64_t read_successes(Counter& counter) noexcept {
    return counter.core->read().successes;
}

std::uint64_t read_failures(Counter& counter) noexcept {
    return counter.core->read().failures;
}

int add_successes(Counter& counter, std::uint64_t count) noexcept {
    counter.core->add({.successes = count});
    return 0;
}

int add_failures(Counter& counter, std::uint64_t count) noexcept {
    counter.core->add({.failures = count});
    return 0;
}

int set_successes(Counter& counter, std::uint64_t count) noexcept {
    counter.core->set_successes(count);
    return 0;
}

int set_failures(Counter& counter, std::uint64_t count) noexcept {
    counter.core->set_failures(count);
    return 0;
}

int wait_for(Counter& counter, std::uint64_t threshold, int timeout) noexcept {
    return -error_number(counter.core.fixed().wait(threshold, timeout_of(timeout)));
}

fi_ops_cntr counter_ops{
    .size = sizeof(fi_ops_cntr),
    .read = call<&read_successes>,
    .readerr = call<&read_failures>,
    .add = call<&add_successes>,
    .set = call<&set_successes>,
    .wait = call<&wait_for>,
    .adderr = call<&add_failures>,
    .seterr = call<&set_failures>,
};

}  // namespace

Counter::Counter(Domain& parent, const fi_cntr_attr& attributes, void* context)
    : Object(FI_CLASS_CNTR, context),
      domain(parent),
      core(parent.core),
      wait_object(core, attributes.wait_obj, attributes.wait_set) {
    require(attributes.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS, "Braid's counters count completions only");
    require(attributes.flags == 0, FI_EINVAL, "fi_cntr_open takes no flags");
    ops = &counter_ops;
}

int Counter::control(int command, void* argument) {
    return wait_object.control(command, argument);
}

}  // namespace braid::ofi
