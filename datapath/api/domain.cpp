#include "datapath/progress/domain.hpp"

#include <braid/device.hpp>

#include "datapath/api/settings.hpp"
#include "driver/selection.hpp"

namespace braid {

Domain::Domain(const Settings& settings) {
    check_environment();
    if (settings.peer_timeout.count() < 0) {
        throw Error(Status::invalid_argument,
                    "peer_timeout is negative; for never, give zero or milliseconds::max()");
    }
    Settings bounded = settings;
    if (settings.peer_timeout > max_peer_timeout) bounded.peer_timeout = {};
    state_ = progress::make_domain(bounded, progress::system_platform(bounded));
}

Domain::Domain(std::shared_ptr<progress::Domain> state) noexcept {
    state_ = std::move(state);
}

void Domain::poll() noexcept {
    if (const progress::Domain::Entry entry{*state_}) state_->yield_if_due(state_->poll());
}

void Domain::set_gpu_path(GpuPath path) {
    const progress::Domain::Entry entry(*state_);
    entry.require();
    state_->set_gpu_path(path);
}

std::vector<Device> list_devices(const Settings& settings) {
    check_environment();
    return driver::survey(driver::all_drivers(), settings.devices, driver::placement_of_thread(settings.gpu));
}

}  // namespace braid
