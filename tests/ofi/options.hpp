// Endpoint options, with those that libfabric 1.17 does not declare.
#pragma once

#include "tests/ofi/station.hpp"

namespace braid::test {

// The numbers are those of libfabric 2.6's headers.
inline constexpr int cuda_api_permitted = 10;
inline constexpr int shared_memory_permitted = 11;
inline constexpr int max_msg_size = 12;
inline constexpr int max_tagged_size = 13;
inline constexpr int firewall_addr = 20;
enum EfaOption : int {
    rnr_retry = -(0xefa << 16),
    emulated_read,
    emulated_write,
    emulated_atomics,
    use_device_rdma,
    sendrecv_in_order,
    write_in_order,
    homogeneous_peers,
    use_unsolicited_write_recv,
};

template <class T>
int set(fid_ep* endpoint, int name, T value) {
    return fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
}

template <class T>
T get(fid_ep* endpoint, int name) {
    T value{};
    std::size_t length = sizeof value;
    must(fi_getopt(&endpoint->fid, FI_OPT_ENDPOINT, name, &value, &length));
    EXPECT_EQ(length, sizeof value);
    return value;
}

}  // namespace braid::test
