// A mock machine. The linker takes these functions in place of the product's, which are all that
// look at the real one. So no device string can lead to a real interface, PCI function or RDMA adapter.

#include <netdb.h>

#include "driver/dpdk/pci.hpp"
#include "driver/ip/interfaces.hpp"
#include "driver/sysfs.hpp"
#include "verbs/adapter.hpp"

// Nor can an address lead to a DNS query.
extern "C" int getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**) {
    return EAI_NONAME;
}

namespace braid {

std::vector<driver::ip::Interface> driver::ip::interfaces() {
    const auto subnet = [](const char* host, unsigned prefix) {
        return OwnAddress{{*parse_host(host), prefix}};
    };
    const Mac mac{2, 0, 0, 0, 0, 1};
    return {
        {.name = "mock0",
         .up = true,
         .carrier = true,
         .mac = mac,
         .mtu = 9000,
         .addresses = {subnet("10.0.0.1", 24), subnet("fd00::1", 64)},
         .pci_address = "0000:00:06.0"},
        {.name = "tiny",
         .up = true,
         .carrier = true,
         .mac = mac,
         .mtu = 576,
         .addresses = {subnet("::2", 64)}},
        {.name = "Down", .mac = mac, .mtu = 1500},
        {.name = "lo",
         .up = true,
         .carrier = true,
         .loopback = true,
         .mtu = 65536,
         .addresses = {subnet("127.0.0.1", 8)}},
    };
}

int driver::ip::numa_node_of(const std::string& /*pci_address*/) {
    return 0;
}

std::vector<std::string> driver::sysfs::pci_bridges(const std::string& /*pci_address*/) {
    return {};
}

std::vector<std::string> driver::dpdk::pci_ethernet_addresses() {
    return {"0000:00:06.0", "ffff:00:07.0"};
}

std::string driver::dpdk::pci_obstacle(const std::string& /*address*/, bool /*has_interface*/) {
    return "";
}

std::vector<verbs::Adapter> verbs::list_adapters(Kind /*kind*/) {
    return {};
}

}  // namespace braid
