#include "verbs/options.hpp"

#include <fmt/core.h>

#include "driver/text.hpp"

namespace braid::verbs {
namespace {

std::optional<unsigned> number(const driver::DeviceSpec& spec, const char* name, unsigned least,
                               unsigned most) {
    const auto option = spec.options.find(name);
    if (option == spec.options.end()) return std::nullopt;
    const auto value = parse_number(option->second);
    if (value && *value >= least && *value <= most) return *value;
    throw Error(Status::invalid_argument, fmt::format("verbs:{}: {} is '{}'; give a number from {} to {}",
                                                      spec.name, name, option->second, least, most));
}

}  // namespace

std::vector<std::string_view> Options::names() {
    return {"port", "gid", "pkey", "sl", "tclass", "paths", "rc"};
}

Options Options::parse(const driver::DeviceSpec& spec) {
    const Options usual;
    return {
        .port = number(spec, "port", 1, 255),
        .gid = number(spec, "gid", 0, 255),
        .partition = number(spec, "pkey", 0, 65'535).value_or(usual.partition),
        .service_level = number(spec, "sl", 0, 15).value_or(usual.service_level),
        .traffic_class = number(spec, "tclass", 0, 255).value_or(usual.traffic_class),
        .paths = number(spec, "paths", 1, driver::max_paths).value_or(usual.paths),
        .rc = number(spec, "rc", 0, 4096).value_or(usual.rc),
    };
}

}  // namespace braid::verbs
