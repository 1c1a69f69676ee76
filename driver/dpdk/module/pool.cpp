// DPDK's pools are quick only through per-core caches, which need threads registered with the EAL. Braid runs
// on the program's threads and under the port's lock, so a plain stack does: it has no atomics, and hands out
// the buffer that is warmest in the cache.

#include "driver/dpdk/module/pool.hpp"

#include <rte_mbuf.h>

#include <mutex>
#include <vector>

namespace braid::driver::dpdk {
namespace {

struct Stack {
    std::vector<void*> objects;
    bool is_shared = false;
    std::mutex mutex;  ///< Taken only while it is shared.

    std::unique_lock<std::mutex> guard() {
        return is_shared ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
    }
};

Stack& stack_of(const rte_mempool* pool) {
    return *static_cast<Stack*>(pool->pool_data);
}

int create(rte_mempool* pool) {
    auto stack = std::make_unique<Stack>();
    stack->objects.reserve(pool->size);
    pool->pool_data = stack.release();
    return 0;
}

void destroy(rte_mempool* pool) {
    delete static_cast<Stack*>(pool->pool_data);
}

int push(rte_mempool* pool, void* const* objects, unsigned count) {
    Stack& stack = stack_of(pool);
    const auto guard = stack.guard();
    for (unsigned i = 0; i < count; ++i) stack.objects.push_back(objects[i]);
    return 0;
}

int pop(rte_mempool* pool, void** objects, unsigned count) {
    Stack& stack = stack_of(pool);
    const auto guard = stack.guard();
    if (stack.objects.size() < count) return -ENOBUFS;
    for (unsigned i = 0; i < count; ++i) {
        objects[i] = stack.objects.back();
        stack.objects.pop_back();
    }
    return 0;
}

unsigned depth(const rte_mempool* pool) {
    Stack& stack = stack_of(pool);
    const auto guard = stack.guard();
    return stack.objects.size();
}

constexpr rte_mempool_ops stack_operations = {"braid_stack", create, destroy, push, pop, depth};

}  // namespace

Pool make_pool(const std::string& name, const PoolShape& shape) {
    [[maybe_unused]] static const int registered = rte_mempool_register_ops(&stack_operations);
    const unsigned flags = shape.for_dma ? 0 : RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG;
    Pool pool(rte_mempool_create_empty(name.c_str(), shape.count, sizeof(rte_mbuf) + shape.data_room, 0,
                                       sizeof(rte_pktmbuf_pool_private), shape.numa_node, flags));
    if (!pool || rte_mempool_set_ops_byname(pool.get(), stack_operations.name, nullptr) != 0) return nullptr;
    rte_pktmbuf_pool_init(pool.get(), nullptr);
    if (rte_mempool_populate_default(pool.get()) < 0) return nullptr;
    rte_mempool_obj_iter(pool.get(), rte_pktmbuf_init, nullptr);
    return pool;
}

void set_shared(rte_mempool* pool, bool is_shared) {
    stack_of(pool).is_shared = is_shared;
}

}  // namespace braid::driver::dpdk
