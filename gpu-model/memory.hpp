// The unified address space: what the driver knows to be at each address.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "gpu-model/system.hpp"

namespace gpu_model {

/// A GPU's page size, and the granularity of VMM.
inline constexpr std::size_t gpu_page = 2 << 20;
inline constexpr std::size_t memory_of_a_gpu = std::size_t{80} << 30;

/// Physical memory: a sparse memfd. It lasts as long as any mapping, copy or dmabuf refers to it.
class Backing {
public:
    explicit Backing(std::size_t size);
    /// Another process's.
    explicit Backing(File file);
    Backing(const Backing&) = delete;
    Backing& operator=(const Backing&) = delete;
    ~Backing();

    int fd() const { return file_.fd(); }
    std::size_t size() const { return size_; }
    /// A mapping that the CPU may touch.
    std::byte* view() const { return view_; }

private:
    File file_;
    std::size_t size_;
    std::byte* view_;
};

struct Range {
    Address start = 0;
    std::size_t size = 0;

    Address end() const { return start + size; }
    bool holds(Address address) const { return address - start < size; }
    bool holds(Range other) const { return holds(other.start) && other.size <= end() - other.start; }
};

enum class Kind { device, imported, vmm, managed, pinned, registered };

struct Allocation {
    Kind kind;
    /// The bytes that the program asked for.
    Range range;
    /// The address range that it was placed in. For VMM, the reservation.
    Range span;
    /// Null for registered host memory. Its first byte is at the start of the page that holds range.start.
    std::shared_ptr<Backing> backing;
    std::uint64_t buffer_id = 0;
    /// 0 for VMM, which belongs to no context.
    Handle context = 0;
    int device = 0;
    bool sync_memops = false;
    bool is_rdma_capable = false;
    Access access = Access::read_write;
    /// For VMM, the handle that was mapped.
    Handle physical = 0;
    /// Names the allocation in IPC handles. 0 until it is exported.
    std::uint64_t ipc_key = 0;
    /// How often an imported allocation was opened and not closed.
    std::uint32_t ipc_opens = 0;

    bool is_host() const { return kind == Kind::pinned || kind == Kind::registered; }
    bool cpu_may_touch() const { return is_host() || kind == Kind::managed; }
    /// The whole pages that hold the range.
    Range pages() const;
    std::byte* view_of(Address address) const;
};

class AddressSpace {
public:
    using Allocations = std::map<Address, std::shared_ptr<Allocation>>;

    /// Places the backing at an address that this kind of memory had before, if one fits. The program's bytes
    /// start `offset` into it.
    Allocation& place(Kind kind, std::shared_ptr<Backing> backing, std::size_t offset, std::size_t size);
    /// For memory whose address the program chose.
    Allocation& add(Allocation allocation);
    void remove(const Allocation& allocation);

    // Address ranges for VMM.
    Address reserve(std::size_t size, std::size_t alignment);
    void release(Range reservation);
    std::optional<Range> reservation_at(Address address) const;

    /// Null for pageable host memory, and where nothing is allocated.
    std::shared_ptr<Allocation> find(Address address) const;
    bool overlaps(Range range) const;
    /// Whether the address is the driver's, and has no allocation now.
    bool is_vacant(Address address) const;
    const Allocations& allocations() const { return allocations_; }
    std::size_t bytes_on(int device) const;

private:
    struct Vacancy {
        Kind kind;
        Range span;
    };

    Range take_span(Kind kind, std::size_t size, std::size_t alignment);

    Allocations allocations_;
    std::vector<Range> reservations_;
    /// In the order in which they were freed. They stay mapped without access, so that a late use is caught.
    std::vector<Vacancy> vacancies_;
    std::uint64_t last_buffer_id_ = 0;
};

}  // namespace gpu_model
