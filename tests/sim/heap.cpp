#include "tests/sim/heap.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace braid::sim {
namespace {

Heap* current_heap = nullptr;

std::int64_t footprint(void* block) {
    return malloc_usable_size(block) + sizeof(std::size_t);
}

void* allocate(std::size_t size, std::align_val_t alignment = {}) {
    Heap* heap = current_heap;
    if (heap != nullptr && heap->random.chance(heap->failure_chance)) {
        ++heap->failures;
        return nullptr;
    }
    void* block = alignment == std::align_val_t{} ? std::malloc(size)
                                                  : memalign(static_cast<std::size_t>(alignment), size);
    if (heap == nullptr || block == nullptr) return block;
    heap->bytes_held += footprint(block);
    heap->peak_bytes = std::max(heap->peak_bytes, heap->bytes_held);
    heap->bytes_allocated += size;
    return block;
}

void* or_throw(void* block) {
    if (block == nullptr) throw std::bad_alloc();
    return block;
}

void deallocate(void* block) {
    if (current_heap != nullptr && block != nullptr) current_heap->bytes_held -= footprint(block);
    std::free(block);
}

}  // namespace

HeapScope::HeapScope(Heap* heap) : outer_(std::exchange(current_heap, heap)) {}

HeapScope::~HeapScope() {
    current_heap = outer_;
}

}  // namespace braid::sim

void* operator new(std::size_t size) {
    return braid::sim::or_throw(braid::sim::allocate(size));
}
void* operator new(std::size_t size, std::align_val_t alignment) {
    return braid::sim::or_throw(braid::sim::allocate(size, alignment));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
    return braid::sim::allocate(size);
}
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
    return braid::sim::allocate(size, alignment);
}

void operator delete(void* block) noexcept {
    braid::sim::deallocate(block);
}
void operator delete(void* block, std::size_t /*size*/) noexcept {
    braid::sim::deallocate(block);
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
    braid::sim::deallocate(block);
}
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
    braid::sim::deallocate(block);
}
