// The BRAID_ variables that hold times, sizes, ranges and choices. BRAID_DEVICES has a target of its own.

#include <cstdlib>
#include <tuple>

#include <braid/domain.hpp>

#include "driver/text.hpp"
#include "driver/udp/port_range.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::settings {
namespace {

constexpr std::array variables = {"BRAID_PEER_TIMEOUT_MS", "BRAID_PROGRESS", "BRAID_REGISTRATION_CACHE",
                                  "BRAID_THRESHOLDS",      "BRAID_GPU_PATH", "BRAID_PORTS"};

auto read_all() {
    const Settings settings{};
    const Thresholds& sizes = settings.thresholds;
    const auto ports = driver::udp::port_range({.kind = "udp"}).value_or(driver::udp::PortRange{1, 1});
    require(settings.peer_timeout.count() >= 0, "a timeout is not negative");
    require(ports.low > 0 && ports.low <= ports.high, "a range holds a port");
    return std::tuple(settings.peer_timeout, settings.progress, settings.registration_cache,
                      settings.gpu_path, sizes.zero_copy, sizes.registration, sizes.rdma, sizes.attach,
                      ports.low, ports.high);
}

/// Empty if the value is refused.
std::optional<decltype(read_all())> read_with(const char* variable, const std::string& value) try {
    ::setenv(variable, value.c_str(), 1);
    return read_all();
} catch (const Error& error) {
    require(error.status() == Status::invalid_argument, "a bad value is an invalid argument");
    require(std::strstr(error.what(), variable) != nullptr, "the error names the variable");
    return std::nullopt;
}

void run(Input& input) {
    const char* variable = input.one_of(variables);
    const std::string_view text = input.text();
    const std::string value(text.substr(0, text.find('\0')));
    require(read_with(variable, value) == read_with(variable, " " + fold(value) + " "),
            "spaces and letter case do not matter");
    ::unsetenv(variable);
}

std::vector<std::string> seeds() {
    using namespace std::string_literals;
    return {seed_of(0, "1.5 s"s),
            seed_of(0, "Never"s),
            seed_of(1, "manual"s),
            seed_of(2, "512 MiB"s),
            seed_of(4, "Staged"s),
            seed_of(5, "7000-7199"s),
            seed_of(3, "zero-copy=4k, rdma=32k,attach=0,"s)};
}

}  // namespace
}  // namespace braid::fuzz::settings

const braid::fuzz::Target braid::fuzz::settings_target{"settings", settings::run, settings::seeds};
