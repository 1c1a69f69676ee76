#include "verbs/options.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "driver/options.hpp"

namespace braid::verbs {

using driver::number_option;

namespace {

std::optional<driver::ip::Subnet> subnet_option(const driver::DeviceSpec& spec) {
    if (!spec.options.contains("ip")) return std::nullopt;
    if (spec.options.contains("gid")) refuse_option(spec, "gid", "left out, as the subnet picks the GID");
    const std::optional<driver::ip::Subnet> subnet = driver::ip::parse_subnet(spec.options.at("ip"));
    if (!subnet) refuse_option(spec, "ip", "a subnet, such as 10.1.0.0/16");
    return subnet;
}

}  // namespace

// UCX turns it on for each generation of EPYC (ucs_cpu_model_prefer_relaxed_order): AMD's families from 0x17.
bool prefers_relaxed_ordering() {
#ifdef __x86_64__
    unsigned signature = 0;
    unsigned unused = 0;
    if (!__builtin_cpu_is("amd") || __get_cpuid(1, &signature, &unused, &unused, &unused) == 0) return false;
    const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    return family >= 0x17;
#else
    return false;
#endif
}

std::vector<std::string_view> Options::names() {
    return {"port", "gid", "ip", "pkey", "sl", "tclass", "paths", "rc", "relaxed"};
}

Options Options::parse(const driver::DeviceSpec& spec) {
    const Options usual;
    return {
        .port = number_option(spec, "port", 1, 255),
        .gid = number_option(spec, "gid", 0, 255),
        .subnet = subnet_option(spec),
        .partition = number_option(spec, "pkey", 0, 65'535),
        .service_level = number_option(spec, "sl", 0, 15).value_or(usual.service_level),
        .traffic_class = number_option(spec, "tclass", 0, 255),
        .paths = number_option(spec, "paths", 1, driver::max_paths).value_or(usual.paths),
        .rc = number_option(spec, "rc", 0, 4096).value_or(usual.rc),
        .relaxed_ordering = driver::switch_option(spec, "relaxed").value_or(usual.relaxed_ordering),
    };
}

}  // namespace braid::verbs
