#include "driver/sysfs.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <memory>

#include "driver/descriptor.hpp"
#include "driver/text.hpp"

namespace braid::driver::sysfs {

std::string path(std::string_view name) {
    const std::string root = environment("SYSFS_PATH");
    return fmt::format("{}/{}", root.empty() ? "/sys" : root, name);
}

std::vector<std::string> entries(const std::string& folder) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
        if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
    }
    std::ranges::sort(names);
    return names;
}

std::string read_attribute(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 4096> text{};
    const ssize_t length = file ? read(file.get(), text.data(), text.size()) : 0;
    return std::string(trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))}));
}

std::string link_target_name(const std::string& path) {
    std::array<char, PATH_MAX> text{};
    if (readlink(path.c_str(), text.data(), text.size() - 1) < 0) return {};
    const std::string_view target = text.data();
    return std::string(target.substr(target.rfind('/') + 1));
}

// A device's folder lies inside its bridge's: devices/pci0000:00/0000:00:01.0/0000:01:00.0.
std::vector<std::string> pci_bridges(const std::string& pci_address) {
    std::array<char, PATH_MAX> folder{};
    if (realpath(path("bus/pci/devices/" + pci_address).c_str(), folder.data()) == nullptr) return {};
    std::vector<std::string> bridges;
    for (const std::string_view name : split(folder.data(), '/')) {
        const bool is_pci_address = std::ranges::count(name, ':') == 2 && std::ranges::count(name, '.') == 1;
        if (is_pci_address && name != pci_address) bridges.emplace_back(name);
    }
    return bridges;
}

}  // namespace braid::driver::sysfs
