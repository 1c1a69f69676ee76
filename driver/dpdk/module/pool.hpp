#pragma once

#include <rte_mempool.h>

#include <memory>
#include <string>

namespace braid::driver::dpdk {

struct FreePool {
    void operator()(rte_mempool* pool) const { rte_mempool_free(pool); }
};
using Pool = std::unique_ptr<rte_mempool, FreePool>;

struct PoolShape {
    unsigned count = 0;
    unsigned data_room = 0;  ///< Of each mbuf, its headroom included.
    int numa_node = SOCKET_ID_ANY;
    bool for_dma = false;  ///< Otherwise the mbufs lie back to back, as an XDP socket needs them.
};

/// Mbufs that are only ever used under one port's lock. Null if memory is short.
Pool make_pool(const std::string& name, const PoolShape& shape);

/// While it is shared, one other thread may use the pool without that lock. That thread calls this while it
/// holds the lock.
void set_shared(rte_mempool* pool, bool is_shared);

}  // namespace braid::driver::dpdk
