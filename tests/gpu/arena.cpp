#include "tests/gpu/arena.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <system_error>

#include "tests/gpu/stand_in.hpp"

namespace braid::test {
namespace {

// The tests of limits map 12 GiB. Only pages that are touched cost anything.
constexpr std::size_t capacity = std::size_t{13} << 30;

bool contains(Bytes range, const void* byte) {
    return reinterpret_cast<std::uintptr_t>(byte) - reinterpret_cast<std::uintptr_t>(range.data()) <
           range.size();
}

/// Maps the shared pages at `source` a second time, in place of `pages`.
void duplicate(std::byte* source, Bytes pages) {
    if (::mremap(source, 0, pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "mapping a view of device memory");
    }
}

}  // namespace

struct alignas(std::max_align_t) Arena::Header {
    Header* next_free = nullptr;
    std::size_t size_class = 0;
};

Arena::Arena() {
    std::byte* start = nullptr;
    cuda::start();
    cuda::call("cuMemAlloc_v2", &start, capacity);
    device_ = {start, capacity};
    whole_view_ = stand_in::host_view(device_);
}

std::size_t Arena::take(std::size_t size, std::size_t alignment) {
    const std::size_t offset = (used_ + alignment - 1) / alignment * alignment;
    if (offset + size > capacity) throw std::bad_alloc();
    used_ = offset + size;
    return offset;
}

void* Arena::allocate(std::size_t size) {
    const std::lock_guard lock(mutex_);
    const std::size_t size_class = std::bit_width(size + sizeof(Header));
    Header* block = free_lists_.at(size_class);
    if (block != nullptr) {
        free_lists_[size_class] = block->next_free;
    } else {
        const std::size_t offset = take(std::size_t{1} << size_class, alignof(Header));
        block = new (&whole_view_[offset]) Header{.size_class = size_class};
    }
    return block + 1;
}

bool Arena::release(void* memory) {
    if (!contains(whole_view_, memory)) return false;
    const std::lock_guard lock(mutex_);
    Header* block = static_cast<Header*>(memory) - 1;
    block->next_free = std::exchange(free_lists_[block->size_class], block);
    return true;
}

std::size_t Arena::cover(Bytes pages) {
    const std::lock_guard lock(mutex_);
    const auto view = std::ranges::find_if(views_, [](const View& each) { return each.pages.empty(); });
    if (view == views_.end()) throw std::bad_alloc();
    *view = {pages, take(pages.size(), ::getpagesize())};
    duplicate(&whole_view_[view->offset], pages);
    return view->offset;
}

void Arena::forget(Bytes pages) {
    const std::lock_guard lock(mutex_);
    for (View& view : views_) {
        if (view.pages.data() == pages.data()) view = {};
    }
}

Arena::Share Arena::share(std::size_t offset) const {
    Share share{.offset = offset};
    cuda::call("cuIpcGetMemHandle", &share.ipc_handle, device_.data());
    return share;
}

void Arena::cover_with(const Share& share, Bytes pages) {
    constexpr unsigned lazy_peer_access = 1;
    std::byte* start = nullptr;
    cuda::start();
    cuda::call("cuIpcOpenMemHandle_v2", &start, share.ipc_handle, lazy_peer_access);
    duplicate(stand_in::host_view({start + share.offset, pages.size()}).data(), pages);
    cuda::call("cuIpcCloseMemHandle", start);
}

std::byte* Arena::to_device(const std::byte* byte) const {
    if (contains(whole_view_, byte)) return &device_[byte - whole_view_.data()];
    const std::lock_guard lock(mutex_);
    for (const View& view : views_) {
        if (contains(view.pages, byte)) return &device_[view.offset + (byte - view.pages.data())];
    }
    return const_cast<std::byte*>(byte);
}

std::byte* Arena::to_view(std::byte* byte) const {
    if (!contains(device_, byte)) return byte;
    const std::size_t offset = byte - device_.data();
    const std::lock_guard lock(mutex_);
    for (const View& view : views_) {
        if (offset - view.offset < view.pages.size()) return &view.pages[offset - view.offset];
    }
    return &whole_view_[offset];
}

}  // namespace braid::test
