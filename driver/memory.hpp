#pragma once

#include <memory>
#include <vector>

#include <braid/types.hpp>

namespace braid::driver {

/// The values travel in packets.
enum class MemoryKind : std::uint8_t { host };

/// What is known of the memory around a buffer. It travels with the buffer from the API to the link. A null
/// handle means ordinary host memory, which may be unmapped as soon as the operation ends.
///
/// A handle's range stays mapped for the handle's life, so a device registers it once. Handles belong to
/// one domain, whose lock guards them.
class MemoryHandle {
public:
    MemoryHandle(MemoryKind kind, Bytes range) : kind_(kind), range_(range) {}

    MemoryKind kind() const { return kind_; }
    Bytes range() const { return range_; }

    /// Where a device keeps its registrations of the range. Empty at first. Throws std::bad_alloc.
    std::shared_ptr<void>& registrations_of(const void* device) {
        for (Entry& entry : entries_) {
            if (entry.device == device) return entry.registrations;
        }
        return entries_.emplace_back(Entry{device}).registrations;
    }

private:
    struct Entry {
        const void* device = nullptr;
        std::shared_ptr<void> registrations{};
    };

    MemoryKind kind_;
    Bytes range_;
    std::vector<Entry> entries_;
};

/// A buffer of the program's, with its handle. The kind of access says whether it may be written.
struct LocalBuffer {
    Bytes bytes{};
    MemoryHandle* memory = nullptr;
};

}  // namespace braid::driver
