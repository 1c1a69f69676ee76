#include "gpu-model/settings.hpp"

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

namespace gpu_model {
namespace {

constexpr std::uint32_t longest_delay_us = 10'000'000;

/// In lower case, without spaces, and with dashes for underscores.
std::string folded(const char* variable) {
    const char* value = std::getenv(variable);
    std::string text;
    for (const unsigned char letter : std::string_view(value ? value : "")) {
        if (!std::isspace(letter)) text += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
    }
    return text;
}

struct Item {
    std::string name;
    std::string value;

    std::uint32_t number(std::uint32_t most) const {
        std::uint32_t parsed = 0;
        const char* end = value.data() + value.size();
        const auto [stop, error] = std::from_chars(value.data(), end, parsed);
        if (error == std::errc() && stop == end && parsed <= most) return parsed;
        refuse("a number from 0 to " + std::to_string(most));
    }

    bool is_on() const {
        if (value != "on" && value != "off") refuse("on or off");
        return value == "on";
    }

    [[noreturn]] void refuse(const std::string& wanted) const {
        throw std::runtime_error("GPU_MODEL: " + name + " must be " + wanted + ", not '" + value + "'");
    }
};

void apply(const Item& item, Settings& settings) {
    if (item.name == "gpus") {
        settings.gpus = item.number(max_gpus);
    } else if (item.name == "delay-us") {
        settings.delay = std::chrono::microseconds(item.number(longest_delay_us));
    } else if (item.name == "dmabuf") {
        settings.dmabuf = item.is_on();
    } else if (item.name == "ipc") {
        settings.ipc = item.is_on();
    } else if (item.name == "braid-calls") {
        settings.braid_calls = item.is_on();
    } else if (item.name == "init-after-fork") {
        settings.init_after_fork = item.is_on();
    } else {
        throw std::runtime_error("GPU_MODEL: '" + item.name +
                                 "' is not one of gpus, delay-us, dmabuf, ipc, braid-calls, init-after-fork");
    }
}

}  // namespace

Settings Settings::from_environment() {
    Settings settings;
    std::istringstream list(folded("GPU_MODEL"));
    for (std::string text; std::getline(list, text, ',');) {
        if (text.empty()) continue;
        const std::size_t equals = text.find('=');
        const std::string value = equals == std::string::npos ? "" : text.substr(equals + 1);
        apply({text.substr(0, equals), value}, settings);
    }
    return settings;
}

}  // namespace gpu_model
