#include "driver/device_spec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "driver/text.hpp"

namespace braid::driver {
namespace {

void add_option(const Driver& driver, DeviceSpec& spec, std::string_view text) {
    const std::size_t equals = text.find('=');
    const std::string name = fold(text.substr(0, equals));
    const std::vector<std::string_view> known = driver.option_names();
    // "pmd.NAME" stands for any option that starts with "pmd.". Such a value is another program's, and keeps
    // its case.
    const std::size_t dot = name.find('.');
    const bool is_passed_on = dot != std::string::npos && dot + 1 < name.size();
    if (std::ranges::find(known, is_passed_on ? name.substr(0, dot) + ".NAME" : name) == known.end()) {
        const std::string choices =
            known.empty() ? "it takes none" : fmt::format("the choices are {}", fmt::join(known, ", "));
        refuse_devices(Status::invalid_argument,
                       fmt::format("{} has no option '{}'; {}", spec.kind, name, choices));
    }
    const std::string_view typed = equals == std::string_view::npos ? "" : trim(text.substr(equals + 1));
    const std::string value = is_passed_on ? std::string(typed) : fold(typed);
    if (value.empty()) {
        refuse_devices(Status::invalid_argument,
                       fmt::format("the option '{0}' needs a value: +{0}=VALUE", name));
    }
    if (!spec.options.emplace(name, value).second) {
        refuse_devices(Status::invalid_argument, fmt::format("the option '{}' is given twice", name));
    }
}

}  // namespace

void refuse_devices(Status status, const std::string& problem) {
    throw Error(status, "BRAID_DEVICES: " + problem);
}

const Driver* find_driver(Drivers drivers, std::string_view kind) {
    const auto found = std::ranges::find(drivers, kind, &Driver::kind);
    return found == drivers.end() ? nullptr : *found;
}

const Driver& driver_of(Drivers drivers, std::string_view kind) {
    if (const Driver* driver = find_driver(drivers, kind)) return *driver;
    std::vector<std::string_view> kinds;
    for (const Driver* driver : drivers) kinds.push_back(driver->kind());
    refuse_devices(Status::invalid_argument,
                   fmt::format("'{}' is no kind of device in this build; the choices are {}", kind,
                               fmt::join(kinds, ", ")));
}

std::string name_without_kind(std::string_view full_name) {
    const std::size_t colon = full_name.find(':');
    return colon == std::string_view::npos ? "" : std::string(trim(full_name.substr(colon + 1)));
}

DeviceSpec parse_entry(Drivers drivers, std::string_view entry) {
    const std::vector<std::string_view> parts = split(entry, '+');
    DeviceSpec spec{.kind = fold(parts[0].substr(0, parts[0].find(':'))),
                    .name = name_without_kind(parts[0])};
    const Driver& driver = driver_of(drivers, spec.kind);
    for (const std::string_view option : std::span(parts).subspan(1)) add_option(driver, spec, option);
    return driver.resolve(std::move(spec));
}

}  // namespace braid::driver
