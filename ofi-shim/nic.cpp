#include "ofi-shim/nic.hpp"

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "ofi-shim/device_list.hpp"
#include "ofi-shim/names.hpp"
#include "ofi-shim/object.hpp"

namespace braid::ofi {
namespace {

fi_bus_attr bus_of(const std::string& pci_address) {
    fi_bus_attr bus{};
    fi_pci_attr& pci = bus.attr.pci;
    const int fields = std::sscanf(pci_address.c_str(), "%hx:%hhx:%hhx.%hhx", &pci.domain_id, &pci.bus_id,
                                   &pci.device_id, &pci.function_id);
    bus.bus_type = fields == 4 ? FI_BUS_PCI : FI_BUS_UNKNOWN;
    return bus;
}

/// The text in a fid_nic. Programs compare it without looking for null, so what is unknown is empty.
struct Labels {
    std::string name{};
    std::string driver{};
    std::string address{};
    std::string network_type{};
    std::string device_id{};
    std::string device_version{};
    std::string vendor_id{};
    std::string firmware{};
};

std::string first_line(const std::filesystem::path& path) {
    std::string line;
    std::ifstream file(path);
    std::getline(file, line);
    return line;
}

Labels labels_of(const Device& device, bool as_kernel_does) {
    const std::string kind = kind_of(device);
    Labels labels{
        .name = short_name(device), .driver = kind, .address = device.address, .network_type = kind};
    if (!as_kernel_does || !mentions("efa,verbs,udp", kind)) return labels;

    const std::string_view root = variable("SYSFS_PATH");
    const std::filesystem::path folder = std::filesystem::path(root.empty() ? "/sys" : root) / "class" /
                                         (kind == "udp" ? "net" : "infiniband") / labels.name;
    labels.device_id = first_line(folder / "device/device");
    labels.device_version = first_line(folder / (kind == "udp" ? "device/revision" : "hw_rev"));
    labels.vendor_id = first_line(folder / "device/vendor");
    labels.firmware = first_line(folder / "fw_ver");
    std::error_code is_virtual;
    const std::filesystem::path driver = std::filesystem::read_symlink(folder / "device/driver", is_virtual);
    if (!is_virtual) labels.driver = driver.filename();
    labels.network_type = device.detail.starts_with("InfiniBand") ? "InfiniBand" : "Ethernet";
    if (kind == "efa") labels.address = "EFA-" + device.address;
    return labels;
}

class Nic : public Object<Nic, fid_nic> {
public:
    Nic(Device device, Labels labels)
        : Object(FI_CLASS_NIC, nullptr),
          device_(std::move(device)),
          labels_(std::move(labels)),
          identity_{.name = labels_.name.data(),
                    .device_id = labels_.device_id.data(),
                    .device_version = labels_.device_version.data(),
                    .vendor_id = labels_.vendor_id.data(),
                    .driver = labels_.driver.data(),
                    .firmware = labels_.firmware.data()},
          bus_(bus_of(device_.pci_address)),
          link_{.address = labels_.address.data(),
                .mtu = device_.mtu,
                .speed = device_.bits_per_second,
                .state = device_.usable ? FI_LINK_UP : FI_LINK_DOWN,
                .network_type = labels_.network_type.data()} {
        static fi_ops table = [this] {
            fi_ops printable = *fid.ops;
            printable.tostr = print;
            return printable;
        }();
        fid.ops = &table;
        device_attr = &identity_;
        bus_attr = &bus_;
        link_attr = &link_;
    }

    int control(int command, void* argument) {
        if (command != FI_DUP) return -FI_ENOSYS;
        *static_cast<fid_nic**>(argument) = new Nic(device_, labels_);
        return 0;
    }

private:
    /// fi_tostr passes the text so far, to be added to.
    static int print(const struct fid* handle, char* buffer, std::size_t capacity) noexcept {
        const Device& device = object_of<Nic>(const_cast<struct fid*>(handle)).device_;
        const std::size_t used = strnlen(buffer, capacity);
        std::snprintf(buffer + used, capacity - used,
                      "    nic:\n        device: %s\n        address: %s\n        pci: %s\n"
                      "        mtu: %u\n        speed: %lu\n",
                      device.name.c_str(), device.address.c_str(), device.pci_address.c_str(), device.mtu,
                      device.bits_per_second);
        return 0;
    }

    Device device_;
    Labels labels_;
    fi_device_attr identity_;
    fi_bus_attr bus_;
    fi_link_attr link_;
};

}  // namespace

fid_nic* make_nic(const Device& device, bool as_kernel_does) {
    return new Nic(device, labels_of(device, as_kernel_does));
}

}  // namespace braid::ofi
