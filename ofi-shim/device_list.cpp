#include "ofi-shim/device_list.hpp"

namespace braid::ofi {

std::string kind_of(const Device& device) {
    return device.name.substr(0, device.name.find(':'));
}

std::string short_name(const Device& device) {
    return device.name.substr(device.name.find(':') + 1);
}

bool is_link_local(const Device& interface) {
    return interface.address.starts_with("fe80:");
}

std::string single_host(const std::string& ip) {
    return ip + (ip.find(':') == std::string::npos ? "/32" : "/128");
}

std::optional<Device> device_for(const std::string& entry, Settings settings) {
    settings.devices = entry;
    try {
        return list_devices(settings).front();
    } catch (const Error&) {
        return std::nullopt;
    }
}

std::string cause_of(const Error& error) {
    constexpr std::string_view prefix = "BRAID_DEVICES: ";
    const std::string_view text = error.what();
    return std::string(text.starts_with(prefix) ? text.substr(prefix.size()) : text);
}

}  // namespace braid::ofi
