#include "ofi-shim/nic.hpp"

#include <cstdio>
#include <cstring>

#include "ofi-shim/device_list.hpp"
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

class Nic : public Object<Nic, fid_nic> {
public:
    explicit Nic(Device device)
        : Object(FI_CLASS_NIC, nullptr),
          device_(std::move(device)),
          name_(short_name(device_)),
          driver_(kind_of(device_)),
          identity_{.name = name_.data(), .driver = driver_.data()},
          bus_(bus_of(device_.pci_address)),
          link_{.address = device_.address.data(),
                .mtu = device_.mtu,
                .speed = device_.bits_per_second,
                .state = device_.usable ? FI_LINK_UP : FI_LINK_DOWN,
                .network_type = driver_.data()} {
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
        *static_cast<fid_nic**>(argument) = new Nic(device_);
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
    std::string name_;
    std::string driver_;
    fi_device_attr identity_;
    fi_bus_attr bus_;
    fi_link_attr link_;
};

}  // namespace

fid_nic* make_nic(const Device& device) {
    return new Nic(device);
}

}  // namespace braid::ofi
