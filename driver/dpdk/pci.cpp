#include "driver/dpdk/pci.hpp"

#include <fmt/core.h>
#include <glob.h>
#include <unistd.h>

#include <fstream>

#include "driver/sysfs.hpp"
#include "driver/text.hpp"

namespace braid::driver::dpdk {
namespace {

const std::string devices = "/sys/bus/pci/devices/";

std::vector<std::string> matching(const std::string& pattern) {
    glob_t found{};
    std::vector<std::string> paths;
    if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
        paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

std::string first_word(const std::string& path) {
    std::string word;
    std::ifstream(path) >> word;
    return word;
}

bool has_huge_pages() {
    for (const std::string& path : matching("/sys/kernel/mm/hugepages/*/nr_hugepages")) {
        if (parse_number(first_word(path)).value_or(0) > 0) return true;
    }
    return false;
}

}  // namespace

std::vector<std::string> pci_ethernet_addresses() {
    std::vector<std::string> addresses;
    for (const std::string& path : matching(devices + '*')) {
        if (first_word(path + "/class") == "0x020000") addresses.push_back(path.substr(devices.size()));
    }
    return addresses;
}

std::optional<std::string> find_pci_ethernet(std::string_view name) {
    for (std::string& address : pci_ethernet_addresses()) {
        if (address == fold(name) || address == "0000:" + fold(name)) return std::move(address);
    }
    return std::nullopt;
}

std::string pci_obstacle(const std::string& address, bool has_interface) {
    const std::string driver = sysfs::link_target_name(devices + address + "/driver");
    const bool is_uio = driver == "igb_uio" || driver == "uio_pci_generic";
    const bool shares_with_kernel = driver == "mlx5_core";
    if (driver != "vfio-pci" && !is_uio && !shares_with_kernel) {
        return fmt::format("{}; if the host can spare it, run `dpdk-devbind.py --bind=vfio-pci {}`",
                           driver.empty() ? "it has no driver" : "the kernel's " + driver + " driver has it",
                           address);
    }
    if (shares_with_kernel && !has_interface) {
        return "it shares its traffic with a kernel interface that is not in this network namespace; run in "
               "that interface's namespace";
    }
    if (!has_huge_pages()) {
        return "the host has no huge pages; reserve some with `sysctl vm.nr_hugepages=512`";
    }
    if (is_uio && geteuid() != 0) return driver + " needs root; run as root, or bind the port to vfio-pci";
    if (driver == "vfio-pci") {
        const std::string group = sysfs::link_target_name(devices + address + "/iommu_group");
        const std::string unprotected = "/dev/vfio/noiommu-" + group;
        const std::string node = access(unprotected.c_str(), F_OK) == 0 ? unprotected : "/dev/vfio/" + group;
        if (access(node.c_str(), R_OK | W_OK) != 0) {
            return fmt::format("this process may not open {}; run as root, or give that file to its user",
                               node);
        }
    }
    return "";
}

}  // namespace braid::driver::dpdk
