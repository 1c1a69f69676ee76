#include "datapath/progress/domain.hpp"

#include <braid/device.hpp>

#include "driver/selection.hpp"

namespace braid {

Domain::Domain(const Settings& settings) {
    if (settings.peer_timeout.count() < 0 || settings.peer_timeout > max_peer_timeout) {
        throw Error(Status::invalid_argument, "peer_timeout is out of range; for never, give zero");
    }
    state_ = progress::make_domain(settings, progress::system_platform(settings));
}

Domain::Domain(std::shared_ptr<progress::Domain> state) noexcept : state_(std::move(state)) {}

void Domain::poll() noexcept {
    if (const progress::Domain::Entry entry{*state_}) state_->yield_if_due(state_->poll());
}

std::vector<Device> list_devices(const Settings& settings) {
    return driver::survey(driver::all_drivers(), settings.devices);
}

}  // namespace braid
