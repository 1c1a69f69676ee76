#include "driver/options.hpp"

#include <fmt/core.h>

#include "driver/text.hpp"

namespace braid::driver {

void refuse_option(const DeviceSpec& spec, const std::string& name, const std::string& valid) {
    throw Error(Status::invalid_argument,
                fmt::format("BRAID_DEVICES: the option '{}' of {}:{} is '{}'; it must be {}", name, spec.kind,
                            spec.name, spec.options.at(name), valid));
}

void imply_option(DeviceSpec& spec, const std::string& name, const std::string& value) {
    if (!spec.options.emplace(name, value).second)
        refuse_option(spec, name, "left out, as the name implies it");
}

std::optional<std::uint32_t> number_option(const DeviceSpec& spec, const std::string& name,
                                           std::uint32_t least, std::uint32_t most) {
    if (!spec.options.contains(name)) return std::nullopt;
    const std::optional<std::uint64_t> value = parse_number(spec.options.at(name));
    if (!value || *value < least || *value > most) {
        refuse_option(spec, name, fmt::format("a number from {} to {}", least, most));
    }
    return *value;
}

std::optional<bool> switch_option(const DeviceSpec& spec, const std::string& name, std::string_view first,
                                  std::string_view second) {
    if (!spec.options.contains(name)) return std::nullopt;
    const std::string& value = spec.options.at(name);
    if (value != first && value != second) refuse_option(spec, name, fmt::format("{} or {}", first, second));
    return value == first;
}

}  // namespace braid::driver
