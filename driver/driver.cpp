#include "driver/driver.hpp"

#include "driver/text.hpp"

namespace braid::driver {

std::optional<Device> Driver::describe(const DeviceSpec& spec) const {
    const std::string wanted = spec.name.empty() ? spec.kind : spec.kind + ':' + spec.name;
    std::optional<Device> similar;
    for (Device& device : discover()) {
        if (device.name == wanted) return std::move(device);
        if (!similar && fold(device.name) == fold(wanted)) similar = std::move(device);
    }
    return similar;
}

}  // namespace braid::driver
