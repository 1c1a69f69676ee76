#include "efa-model/settings.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "efa-model/pins.hpp"

namespace efa_model {
namespace {

constexpr std::string_view hostile_faults = "reorder=200,late=100,rnr=20,loss=20";

/// NAME or NAME=on in a list; no-NAME or NAME=off.
struct Switch {
    std::string_view name;
    bool* value;
};

/// NAME=NUMBER in a list.
struct Amount {
    std::string_view name;
    std::uint64_t* value;
    std::uint64_t least;
    std::uint64_t most;
};

std::string verbatim(const char* variable) {
    const char* value = std::getenv(variable);
    return value ? value : "";
}

/// In lower case, without spaces.
std::string folded(const char* variable) {
    std::string text;
    for (unsigned char letter : verbatim(variable)) {
        if (!std::isspace(letter)) text += static_cast<char>(std::tolower(letter));
    }
    return text;
}

std::uint64_t to_number(const std::string& what, std::string_view text, std::uint64_t least,
                        std::uint64_t most) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error == std::errc() && end == text.end() && value >= least && value <= most) return value;
    const std::string upper = most == UINT64_MAX ? " up" : " to " + std::to_string(most);
    throw std::runtime_error(what + " must be a number from " + std::to_string(least) + upper + ", not '" +
                             std::string(text) + "'");
}

std::uint64_t number_or(std::uint64_t fallback, const char* variable, std::uint64_t least,
                        std::uint64_t most) {
    const std::string text = folded(variable);
    return text.empty() ? fallback : to_number(variable, text, least, most);
}

/// One number for all devices, or a list with one for each.
PerDevice per_device(std::uint8_t fallback, const char* variable, std::uint8_t most, std::uint32_t devices) {
    std::vector<std::uint8_t> given;
    std::istringstream text(folded(variable));
    for (std::string item; std::getline(text, item, ',');)
        given.push_back(to_number(variable, item, 0, most));
    if (given.size() > 1 && given.size() != devices) {
        throw std::runtime_error(std::string(variable) + " has " + std::to_string(given.size()) +
                                 " numbers; give one, or as many as EFA_MODEL_DEVICES, which is " +
                                 std::to_string(devices));
    }
    PerDevice values{};
    values.fill(given.empty() ? fallback : given.front());
    std::ranges::copy(given, values.begin());
    return values;
}

/// A variable that holds a comma-separated list of switches and amounts.
struct List {
    std::string variable;
    std::vector<Switch> switches;
    std::vector<Amount> amounts;
    /// Words that stand for a list of their own.
    std::vector<std::pair<std::string_view, std::string_view>> presets;

    void apply(std::string_view text) const {
        while (!text.empty()) {
            const std::string_view item = text.substr(0, text.find(','));
            text.remove_prefix(std::min(item.size() + 1, text.size()));
            if (!item.empty()) apply_item(item);
        }
    }

    void apply_item(std::string_view item) const {
        for (const auto& [word, meaning] : presets) {
            if (item == word) return apply(meaning);
        }
        for (const Switch& option : switches) {
            const std::string word(option.name);
            const bool is_on = item == word || item == word + "=on";
            if (is_on || item == "no-" + word || item == word + "=off") {
                *option.value = is_on;
                return;
            }
        }
        const std::string_view name = item.substr(0, item.find('='));
        for (const Amount& option : amounts) {
            if (name != option.name) continue;
            const std::string_view number = item.substr(std::min(name.size() + 1, item.size()));
            *option.value = to_number(variable + ": " + std::string(name), number, option.least, option.most);
            return;
        }
        throw std::runtime_error(variable + ": '" + std::string(item) + "' is not one of " + choices());
    }

    std::string choices() const {
        std::string text;
        for (const auto& preset : presets) text.append(", ").append(preset.first);
        for (const Switch& option : switches) text.append(", ").append(option.name);
        for (const Amount& option : amounts) text.append(", ").append(option.name).append("=N");
        return text.substr(2);
    }
};

Faults read_faults() {
    Faults faults;
    const List list{"EFA_MODEL_FAULTS",
                    {{"dead-hosts", &faults.dead_hosts},
                     {"port-down", &faults.port_down},
                     {"no-device-node", &faults.no_device_node}},
                    {{"reorder", &faults.reorder, 0, 1000},
                     {"late", &faults.late, 0, 1000},
                     {"rnr", &faults.rnr, 0, 1000},
                     {"loss", &faults.loss, 0, 1000},
                     {"unresponsive", &faults.unresponsive, 0, 1000},
                     {"cut-after", &faults.cut_after, 0, UINT64_MAX}},
                    {{"none", ""}, {"hostile", hostile_faults}}};
    const std::string text = folded("EFA_MODEL_FAULTS");
    const bool seed_alone = text.empty() && !folded("EFA_MODEL_SEED").empty();
    list.apply(seed_alone ? hostile_faults : text);
    return faults;
}

Capabilities read_capabilities() {
    Capabilities offered;
    const List list{"EFA_MODEL_CAPS",
                    {{"read", &offered.read},
                     {"write", &offered.write},
                     {"unsolicited", &offered.unsolicited},
                     {"rnr-retry", &offered.rnr_retry},
                     {"interrupts", &offered.interrupts},
                     {"dmabuf", &offered.dmabuf},
                     {"wide-wqe", &offered.wide_wqe},
                     {"wide-ids", &offered.wide_ids},
                     {"sub-cqs", &offered.sub_cqs}}};
    list.apply(folded("EFA_MODEL_CAPS"));
    offered.unsolicited &= offered.write;
    return offered;
}

Limits read_limits() {
    Limits limits;
    const List list{"EFA_MODEL_LIMITS",
                    {},
                    {{"qp", &limits.qp, 1, max_queue_pairs},
                     {"pd", &limits.pd, 1, max_protection_domains},
                     {"ah", &limits.ah, 1, max_address_handles},
                     {"pages", &limits.pages, 0, max_pinned_pages},
                     {"mr", &limits.mr, 1, max_regions},
                     {"batch", &limits.batch, 0, max_send_depth},
                     {"message", &limits.message, 256, 65000},
                     {"rdma", &limits.rdma, 1, limits.rdma},
                     {"memlock", &limits.memlock, 0, UINT64_MAX},
                     {"timeout-ms", &limits.timeout_ms, 0, 3'600'000}}};
    list.apply(folded("EFA_MODEL_LIMITS"));
    if (limits.batch == 1) {
        throw std::runtime_error(
            "EFA_MODEL_LIMITS: batch=1 cannot hold a 128-byte descriptor; use 2 or more");
    }
    return limits;
}

std::string read_fabric(const std::string& fallback) {
    std::string name = folded("EFA_MODEL_FABRIC");
    if (name.empty()) return fallback;
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
    };
    if (name.size() <= 64 && std::ranges::all_of(name, is_plain)) return name;
    throw std::runtime_error("EFA_MODEL_FABRIC must be up to 64 letters, digits, '-', '_' or '.', not '" +
                             name + "'");
}

}  // namespace

Settings Settings::from_environment() {
    Settings settings;
    settings.host = number_or(settings.host, "EFA_MODEL_HOST", 0, max_hosts - 1);
    settings.devices = number_or(settings.devices, "EFA_MODEL_DEVICES", 1, max_devices);
    settings.nodes = number_or(settings.nodes, "EFA_MODEL_NODES", 1, max_nodes);
    settings.gpus = number_or(settings.gpus, "EFA_MODEL_GPUS", 0, max_gpus);
    settings.zones = per_device(0, "EFA_MODEL_ZONE", UINT8_MAX, settings.devices);
    settings.fabric = read_fabric(settings.fabric);
    settings.seed = number_or(settings.seed, "EFA_MODEL_SEED", 0, UINT64_MAX);
    settings.faults = read_faults();
    settings.capabilities = read_capabilities();
    const std::uint8_t usual_generation = settings.capabilities.sub_cqs ? 0 : 1;
    settings.generations = per_device(usual_generation, "EFA_MODEL_GENERATION", 3, settings.devices);
    settings.limits = read_limits();
    // By default, pin only if that does not count against `ulimit -l`, which the user's other programs share.
    const std::uint64_t usual_pin = can_pin_without_limit() && !under_valgrind() ? max_pinned_region : 0;
    settings.largest_pinned = number_or(usual_pin, "EFA_MODEL_PIN", 0, max_pinned_region);
    List{"EFA_MODEL_DOORBELLS", {{"trap", &settings.trap_doorbells}}}.apply(folded("EFA_MODEL_DOORBELLS"));
    settings.counters_file = verbatim("EFA_MODEL_COUNTERS");
    settings.dump_file = verbatim("EFA_MODEL_DUMP");
    return settings;
}

Settings Settings::for_device(std::uint32_t device) const {
    Settings settings = *this;
    settings.capabilities.generation = generations[device];
    settings.capabilities.sub_cqs |= generations[device] == 0;
    return settings;
}

}  // namespace efa_model
