#include "efa-model/sysfs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <span>

#include "efa-model/fabric.hpp"

namespace efa_model {
namespace {

/// As sysfs prints addresses: groups of four digits.
std::string hex_groups(std::span<const std::uint8_t> bytes) {
    std::string text;
    for (std::size_t i = 0; i < bytes.size(); i += 2) {
        char group[8];
        std::snprintf(group, sizeof group, ":%02x%02x", bytes[i], bytes[i + 1]);
        text += group;
    }
    return text.substr(1);
}

/// Several processes may build one tree at once. They write the same bytes, and nothing is truncated.
class Tree {
public:
    explicit Tree(std::string root) : root_(std::move(root)) {}

    void file(const std::string& name, const std::string& value) const {
        const std::string path = prepare(name);
        const File file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        if (!file || dprintf(file.fd(), "%s\n", value.c_str()) < 0) fail("write " + path);
    }

    void link(const std::string& name, const std::string& target) const {
        const std::string path = prepare(name);
        if (symlink((root_ + "/" + target).c_str(), path.c_str()) != 0 && errno != EEXIST) {
            fail("make " + path);
        }
    }

private:
    std::string prepare(const std::string& name) const {
        std::string path = root_ + "/" + name;
        for (auto slash = root_.size(); slash != std::string::npos; slash = path.find('/', slash + 1)) {
            mkdir(path.substr(0, slash).c_str(), 0700);
        }
        return path;
    }

    std::string root_;
};

void add_device(const Tree& tree, DeviceId port) {
    const std::string number = std::to_string(port.device);
    const Gid gid = port.gid();

    const std::string pci = "devices/pci0000:00/0000:00:1" + number + ".0";
    tree.file(pci + "/modalias", "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00");
    tree.file(pci + "/vendor", "0x1d0f");
    tree.file(pci + "/numa_node", "0");
    tree.link(pci + "/driver", "bus/pci/drivers/efa");

    const std::string device = "class/infiniband/efa_" + number;
    tree.link(device + "/device", pci);
    tree.file(device + "/node_type", "7: unspecified");
    tree.file(device + "/node_guid", hex_groups(std::span(gid).subspan(8)));
    tree.file(device + "/ports/1/gids/0", hex_groups(gid));
    tree.file(device + "/ports/1/pkeys/0", "0xffff");

    const std::string node = "class/infiniband_verbs/uverbs" + number;
    tree.link(node + "/device", pci);
    tree.file(node + "/ibdev", "efa_" + number);
    tree.file(node + "/abi_version", "1");
    // The device node is /dev/null, and libibverbs compares their numbers.
    tree.file(node + "/dev", "1:3");
}

}  // namespace

void build_sysfs(const std::string& root, const Settings& settings) {
    if (access((root + "/complete").c_str(), F_OK) == 0) return;
    const Tree tree(root);
    tree.file("class/infiniband_verbs/abi_version", "6");
    tree.file("bus/pci/drivers/efa/uevent", "");
    // Backwards, which is how libibverbs will list them.
    for (std::uint32_t device = settings.devices; device-- > 0;) {
        add_device(tree, {static_cast<std::uint16_t>(settings.host), static_cast<std::uint16_t>(device)});
    }
    tree.file("complete", "");
}

}  // namespace efa_model
