#include "ofi-shim/nic_choice.hpp"

#include <algorithm>
#include <cctype>
#include <vector>

#include "ofi-shim/device_list.hpp"

namespace braid::ofi {
namespace {

/// One entry of Settings::devices: "kind[:name][+option=value]...".
struct Entry {
    explicit Entry(std::string_view typed) : text(typed) {
        const std::size_t plus = std::min(typed.find('+'), typed.size());
        options = typed.substr(plus);
        std::string head(typed.substr(0, plus));
        std::erase_if(head, [](unsigned char letter) { return std::isspace(letter) != 0; });
        const std::size_t colon = head.find(':');
        kind = head.substr(0, colon);
        if (colon != std::string::npos) name = head.substr(colon + 1);
    }

    std::string text;
    std::string kind;
    std::string name;
    std::string options;
};

/// The entries of Settings::devices or, if that is empty, the kinds of device that Braid chose.
std::vector<Entry> entries_of(const Survey& survey) {
    std::vector<Entry> entries;
    std::string_view rest = survey.settings.devices;
    for (auto item = take_item(rest, ","); !item.empty(); item = take_item(rest, ",")) {
        entries.emplace_back(item);
    }
    if (!entries.empty()) return entries;
    for (const Device& device : survey.devices) {
        const std::string kind = kind_of(device);
        if (device.chosen && std::ranges::count(entries, kind, &Entry::kind) == 0) entries.emplace_back(kind);
    }
    return entries;
}

bool excludes_kind(const Device& nic, std::string_view kind) {
    return kind_of(nic) == "udp" ? same_name(kind, "udp") : !mentions("udp,shm", kind);
}

/// The entry as it would be for `nic` alone. Empty if it does not cover that NIC.
std::string narrowed(const Entry& entry, const Device& nic, const Survey& survey) {
    if (!same_name(entry.kind, kind_of(nic))) return "";
    if (entry.name.empty()) return nic.name + entry.options;
    if (same_name(entry.name, short_name(nic))) return entry.text;
    if (entry.name.find_first_of("/.:") == std::string::npos) return "";
    // A subnet or an address stands for one interface, but for any number of RoCE NICs.
    const bool is_roce = kind_of(nic) == "verbs";
    const std::string text = is_roce ? nic.name + "+ip=" + entry.name + entry.options : entry.text;
    const std::optional<Device> found = device_for(text, survey.settings);
    return found && found->name == nic.name ? text : "";
}

}  // namespace

bool is_selectable(const Device& device, const Survey& survey) {
    if (!device.usable || !survey.allows(device)) return false;
    if (device.chosen || !survey.has_users_list) return true;
    return std::ranges::any_of(entries_of(survey), [&](const Entry& entry) {
        return entry.name.empty() && same_name(entry.kind, kind_of(device));
    });
}

bool excludes(const Device& nic, const Device& other) {
    return other.name != nic.name && excludes_kind(nic, kind_of(other));
}

std::string without_other_nics(const Device& nic, const Survey& survey) {
    const auto is_in_the_way = [&](const Device& other) { return other.chosen && excludes(nic, other); };
    if (nic.name == "shm" || std::ranges::none_of(survey.devices, is_in_the_way)) return "";
    // An endpoint that listens on an interface uses it in place of the one that Braid chose.
    if (kind_of(nic) == "udp" && !nic.chosen && !survey.has_users_list) return "";

    std::string own;
    std::string others;
    for (const Entry& entry : entries_of(survey)) {
        if (!excludes_kind(nic, entry.kind)) {
            others += "," + entry.text;
        } else if (const std::string text = narrowed(entry, nic, survey); !text.empty()) {
            own += (own.empty() ? "" : ",") + text;
        }
    }
    if (own.empty() && !survey.has_users_list) own = nic.name;
    return own.empty() ? "" : own + others;
}

}  // namespace braid::ofi
