#include "datapath/base/buffer.hpp"

#include <new>

#include "driver/poison.hpp"

namespace braid {

BufferPool::~BufferPool() {
    for (FreeList& free_list : free_lists_) {
        while (free_list.top != nullptr) ::operator delete(std::exchange(free_list.top, free_list.top->next));
    }
}

Buffer BufferPool::take(std::size_t size) {
    FreeList& free_list = free_lists_[order_of(size)];
    void* block = free_list.top;
    if (block != nullptr) {
        free_list.top = free_list.top->next;
        free_list.bytes -= footprint(size);
    } else {
        block = ::operator new(footprint(size), std::nothrow);
        if (block == nullptr) return {};
    }
    poison(block, footprint(size));
    unpoison(block, size);
    bytes_in_use_ += footprint(size);
    return {*this, {static_cast<std::byte*>(block), size}};
}

Buffer BufferPool::copy_of(ConstBytes bytes) {
    Buffer buffer = take(bytes.size());
    if (buffer) copy_bytes(buffer.data(), bytes);
    return buffer;
}

void BufferPool::give_back(Bytes block) {
    FreeList& free_list = free_lists_[order_of(block.size())];
    bytes_in_use_ -= footprint(block.size());
    if (free_list.bytes >= spare_bytes) {
        ::operator delete(block.data());
        return;
    }
    poison(block.data(), footprint(block.size()));
    unpoison(block.data(), sizeof(Spare));
    free_list.top = new (block.data()) Spare{free_list.top};
    free_list.bytes += footprint(block.size());
}

}  // namespace braid
