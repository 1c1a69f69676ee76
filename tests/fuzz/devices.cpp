// BRAID_DEVICES, with the real drivers and their options, on the machine that machine.cpp makes up.

#include "driver/selection.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::devices {
namespace {

void run(Input& input) try {
    const std::string_view list = input.text();
    std::size_t chosen = 0;
    std::size_t links = 0;
    for (const Device& device : driver::survey(driver::all_drivers(), list, {})) {
        if (!device.chosen) continue;
        ++chosen;
        if (device.name != "shm") ++links;
        require(!device.why_chosen.empty(), "a chosen device says why");
        require(device.usable, "a chosen device is usable");
        require(device.mtu >= driver::min_mtu && device.mtu <= driver::max_mtu,
                "its MTU is within the limits");
    }
    require(chosen >= 1 && links <= driver::max_links,
            "a list that is accepted chooses a device, and at most eight besides shm");
} catch (const Error& error) {
    require(error.status() == Status::invalid_argument || error.status() == Status::device_error,
            "a refusal blames the list or a device");
}

std::vector<std::string> seeds() {
    // This throws unless the machine is the made-up one.
    driver::survey(driver::all_drivers(), "udp:mock0,dpdk:ffff:00:07.0+ip=10.0.0.5/24");
    return {"",
            " SHM , udp ",
            "udp:mock0+mtu=1400+paths=4+offload=off,udp:lo+ip=127.0.0.2,udp:mock0+ip=6",
            "udp:tiny,udp:down",
            "udp:10.0.0.0/16,udp:fd00::/64,dpdk:af_packet:10.0.0.0/8,verbs:10.0.0.0/8",
            "dpdk:00:06.0+ip=10.0.0.5/24+gateway=10.0.0.254",
            "dpdk:af_packet:mock0+mtu=1500,dpdk:af_xdp:tiny",
            "dpdk:memif:/run/memif+ip=10.9.0.1/24+role=server+paths=2",
            "verbs:mlx5_0+port=2+gid=1+pkey=0+sl=3+tclass=4+paths=2+rc=0",
            "efa:efa_0+mode=ud+path=verbs+rdma=off"};
}

}  // namespace
}  // namespace braid::fuzz::devices

const braid::fuzz::Target braid::fuzz::devices_target{"devices", devices::run, devices::seeds};
