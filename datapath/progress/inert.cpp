#include "datapath/progress/inert.hpp"

#include "datapath/progress/endpoint.hpp"

namespace braid::progress {
namespace {

class NoPlatform final : public Platform {
public:
    Time now() noexcept override { return {}; }
    std::uint64_t random() noexcept override { return 0; }
    std::uint64_t host_id() override { return 0; }
    driver::Selection select_devices(const std::optional<driver::Locator>&, std::uint64_t) override {
        return {};
    }
    void sleep(std::span<pollfd>, Time) noexcept override {}
    Duration spin_time() const noexcept override { return {}; }
    bool needs_progress_thread() const noexcept override { return false; }
};

std::shared_ptr<Domain> make_disabled_domain() {
    // Each field is set, so that no variable is read.
    const Settings settings{.devices = {},
                            .peer_timeout = {},
                            .progress = Progress::manual,
                            .job_key = {},
                            .capture = {},
                            .registration_cache = 0,
                            .thresholds = {},
                            .gpu_path = GpuPath::automatic,
                            .gpu = {}};
    std::shared_ptr<Domain> domain = make_domain(settings, std::make_unique<NoPlatform>());
    domain->lock().disable();
    return domain;
}

struct InertStates {
    std::shared_ptr<Domain> domain = make_disabled_domain();
    Table table{domain};
    SharedQueue shared_queue{domain};
    Queue queue{domain};
    Counter counter{domain};
    Endpoint endpoint{*domain};
};

/// Made at the first call on a handle that was moved from. Never destroyed: a handle may be a global.
InertStates& inert_states() {
    static InertStates& states = *new InertStates;
    return states;
}

}  // namespace

template <>
Domain& inert() noexcept {
    return *inert_states().domain;
}

template <>
Table& inert() noexcept {
    return inert_states().table;
}

template <>
Waitable& inert() noexcept {
    return inert_states().queue;
}

template <>
Counter& inert() noexcept {
    return inert_states().counter;
}

template <>
SharedQueue& inert() noexcept {
    return inert_states().shared_queue;
}

template <>
Endpoint& inert() noexcept {
    return inert_states().endpoint;
}

void throw_moved_from() {
    throw Error(Status::closed, "the object has been moved from; use the one that it was moved to");
}

}  // namespace braid::progress
