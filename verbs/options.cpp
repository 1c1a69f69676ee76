#include "verbs/options.hpp"

#include "driver/options.hpp"

namespace braid::verbs {

using driver::number_option;

std::vector<std::string_view> Options::names() {
    return {"port", "gid", "pkey", "sl", "tclass", "paths", "rc"};
}

Options Options::parse(const driver::DeviceSpec& spec) {
    const Options usual;
    return {
        .port = number_option(spec, "port", 1, 255),
        .gid = number_option(spec, "gid", 0, 255),
        .partition = number_option(spec, "pkey", 0, 65'535).value_or(usual.partition),
        .service_level = number_option(spec, "sl", 0, 15).value_or(usual.service_level),
        .traffic_class = number_option(spec, "tclass", 0, 255).value_or(usual.traffic_class),
        .paths = number_option(spec, "paths", 1, driver::max_paths).value_or(usual.paths),
        .rc = number_option(spec, "rc", 0, 4096).value_or(usual.rc),
    };
}

}  // namespace braid::verbs
