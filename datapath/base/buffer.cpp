#include "datapath/base/buffer.hpp"

#include <new>

#include "driver/poison.hpp"

namespace braid {

BufferPool::~BufferPool() {
    for (Shelf& shelf : shelves_) {
        while (shelf.top != nullptr) ::operator delete(std::exchange(shelf.top, shelf.top->next));
    }
}

Buffer BufferPool::take(std::size_t size) {
    Shelf& shelf = shelves_[order_of(size)];
    void* block = shelf.top;
    if (block != nullptr) {
        shelf.top = shelf.top->next;
        shelf.bytes -= footprint(size);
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
    Shelf& shelf = shelves_[order_of(block.size())];
    bytes_in_use_ -= footprint(block.size());
    if (shelf.bytes >= spare_bytes) {
        ::operator delete(block.data());
        return;
    }
    poison(block.data(), footprint(block.size()));
    unpoison(block.data(), sizeof(Spare));
    shelf.top = new (block.data()) Spare{shelf.top};
    shelf.bytes += footprint(block.size());
}

}  // namespace braid
