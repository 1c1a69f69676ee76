#include "gpu-model/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace gpu_model {
namespace {

constexpr int placeholder = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::byte* map(Address address, std::size_t size, int protection, int flags, int fd = -1) {
    void* mapped = mmap(pointer_to(address), size, protection, flags | (address ? MAP_FIXED : 0), fd, 0);
    if (mapped == MAP_FAILED) fail("map " + std::to_string(size) + " bytes");
    // A core dump would touch every page.
    madvise(mapped, size, MADV_DONTDUMP);
    return static_cast<std::byte*>(mapped);
}

File make_memory_file(std::size_t size) {
    File file(memfd_create("gpu-model", MFD_CLOEXEC));
    if (!file || ftruncate(file.fd(), size) != 0) fail("make a memory file, as each allocation needs");
    return file;
}

Range map_new_span(std::size_t size, std::size_t alignment) {
    std::byte* wide = map(0, size + alignment, PROT_NONE, placeholder);
    const Address start = round_up(reinterpret_cast<Address>(wide), alignment);
    const std::size_t before = pointer_to(start) - wide;
    if (before > 0) munmap(wide, before);
    munmap(pointer_to(start + size), alignment - before);
    return {start, size};
}

}  // namespace

Backing::Backing(std::size_t size) : Backing(make_memory_file(size)) {}

Backing::Backing(File file)
    : file_(std::move(file)),
      size_(lseek(fd(), 0, SEEK_END)),
      view_(map(0, size_, PROT_READ | PROT_WRITE, MAP_SHARED, fd())) {}

Backing::~Backing() {
    munmap(view_, size_);
}

Range Allocation::pages() const {
    const Address first = range.start - range.start % page_size();
    return {first, round_up(range.end(), page_size()) - first};
}

std::byte* Allocation::view_of(Address address) const {
    return backing ? backing->view() + (address - pages().start) : pointer_to(address);
}

Range AddressSpace::take_span(Kind kind, std::size_t size, std::size_t alignment) {
    // The smallest that fits, and of those the last to be freed. A reservation must fit exactly.
    auto best = vacancies_.end();
    for (auto vacancy = vacancies_.begin(); vacancy != vacancies_.end(); ++vacancy) {
        const Range span = vacancy->span;
        const bool fits = kind == Kind::vmm ? span.size == size : span.size >= size;
        if (vacancy->kind != kind || !fits || span.start % alignment != 0) continue;
        if (best == vacancies_.end() || span.size <= best->span.size) best = vacancy;
    }
    if (best == vacancies_.end()) return map_new_span(size, alignment);
    const Range span = best->span;
    vacancies_.erase(best);
    return span;
}

Allocation& AddressSpace::place(Kind kind, std::shared_ptr<Backing> backing, std::size_t offset,
                                std::size_t size) {
    const Range span = take_span(kind, round_up(backing->size(), gpu_page), gpu_page);
    return add({kind, {span.start + offset, size}, span, std::move(backing)});
}

Allocation& AddressSpace::add(Allocation allocation) {
    if (allocation.backing) {
        const Range pages = allocation.pages();
        const int protection = allocation.cpu_may_touch() ? PROT_READ | PROT_WRITE : PROT_NONE;
        map(pages.start, pages.size, protection, MAP_SHARED, allocation.backing->fd());
    }
    allocation.buffer_id = ++last_buffer_id_;
    auto& entry = allocations_[allocation.range.start];
    entry = std::make_shared<Allocation>(std::move(allocation));
    return *entry;
}

void AddressSpace::remove(const Allocation& allocation) {
    if (allocation.backing) {
        map(allocation.pages().start, allocation.pages().size, PROT_NONE, placeholder);
        if (allocation.kind != Kind::vmm) vacancies_.push_back({allocation.kind, allocation.span});
    }
    const Address start = allocation.range.start;
    allocations_.erase(start);
}

Address AddressSpace::reserve(std::size_t size, std::size_t alignment) {
    return reservations_.emplace_back(take_span(Kind::vmm, size, alignment)).start;
}

void AddressSpace::release(Range reservation) {
    std::erase_if(reservations_, [&](Range other) { return other.start == reservation.start; });
    vacancies_.push_back({Kind::vmm, reservation});
}

std::optional<Range> AddressSpace::reservation_at(Address address) const {
    const auto found = std::ranges::find_if(reservations_, [&](Range range) { return range.holds(address); });
    return found == reservations_.end() ? std::nullopt : std::optional(*found);
}

std::shared_ptr<Allocation> AddressSpace::find(Address address) const {
    const auto after = allocations_.upper_bound(address);
    if (after == allocations_.begin()) return nullptr;
    const auto& candidate = std::prev(after)->second;
    return candidate->range.holds(address) ? candidate : nullptr;
}

bool AddressSpace::overlaps(Range range) const {
    const auto next = allocations_.lower_bound(range.start);
    return find(range.start) || (next != allocations_.end() && range.holds(next->first));
}

bool AddressSpace::is_vacant(Address address) const {
    if (find(address)) return false;
    const auto was_freed = [&](const Vacancy& vacancy) { return vacancy.span.holds(address); };
    const auto is_beside = [&](const auto& entry) { return entry.second->span.holds(address); };
    return reservation_at(address) || std::ranges::any_of(vacancies_, was_freed) ||
           std::ranges::any_of(allocations_, is_beside);
}

std::size_t AddressSpace::bytes_on(int device) const {
    std::size_t bytes = 0;
    for (const auto& [start, allocation] : allocations_) {
        const bool is_own = allocation->kind == Kind::device || allocation->kind == Kind::vmm;
        if (is_own && allocation->device == device) bytes += allocation->range.size;
    }
    return bytes;
}

}  // namespace gpu_model
