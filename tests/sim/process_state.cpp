#include "tests/sim/process_state.hpp"

#include <malloc.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace braid::sim {
namespace {

ProcessState* current = nullptr;

std::int64_t footprint(void* block) {
    return malloc_usable_size(block) + sizeof(std::size_t);
}

void* allocate(std::size_t size, std::align_val_t alignment = {}) {
    Heap* heap = current != nullptr ? &current->heap : nullptr;
    if (allocation_fails()) return nullptr;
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
    if (current != nullptr && block != nullptr) current->heap.bytes_held -= footprint(block);
    std::free(block);
}

/// braid::log() writes a prefix, the line and a newline.
void keep_log_line(const iovec& text) {
    ProcessState* process = current;
    if (process == nullptr) return;
    const OutsideProcess outside;
    const std::string& line =
        process->log.emplace_back(static_cast<const char*>(text.iov_base), text.iov_len);
    process->world.trace("log: {}", line);
}

}  // namespace

bool allocation_fails() {
    if (current == nullptr || !current->world.random().chance(current->heap.failure_chance)) return false;
    ++current->heap.failures;
    return true;
}

ProcessScope::ProcessScope(ProcessState* process) : outer_(std::exchange(current, process)) {}

ProcessScope::~ProcessScope() {
    current = outer_;
}

}  // namespace braid::sim

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
ssize_t writev(int descriptor, const iovec* parts, int count) {
    if (descriptor != STDERR_FILENO || count != 3) return syscall(SYS_writev, descriptor, parts, count);
    braid::sim::keep_log_line(parts[1]);
    return 0;
}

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
