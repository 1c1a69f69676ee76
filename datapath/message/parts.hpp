#pragma once

#include <algorithm>

#include "datapath/base/buffer.hpp"
#include "datapath/memory/device_buffers.hpp"
#include "datapath/memory/handles.hpp"

namespace braid::message {

template <class Part>
std::uint64_t total_size(std::span<const Part> parts) {
    std::uint64_t total = 0;
    for (const Part& part : parts) {
        if (__builtin_add_overflow(total, part.size(), &total)) return UINT64_MAX;
    }
    return total;
}

/// An operation's scatter/gather list, read as one run of bytes. Offsets are the caller's to check.
class Parts {
public:
    void assign(Bytes only, driver::MemoryHandle* memory = nullptr) {
        only_ = only;
        memory_ = memory;
    }

    /// False if memory ran out. Constness is dropped: the kind of operation says which way bytes flow.
    template <class Part>
    [[gnu::always_inline]] bool assign(std::span<const Part> parts, BufferPool& buffers) {
        static_assert(sizeof(Part) == sizeof(Bytes));
        if (!parts.empty()) only_ = {const_cast<std::byte*>(parts[0].data()), parts[0].size()};
        if (parts.size() <= 1) return true;
        list_ = buffers.copy_of(std::as_bytes(parts));
        return static_cast<bool>(list_);
    }

    /// In host memory: null until a NIC has to touch the bytes, and for a list.
    driver::MemoryHandle* memory() const { return memory_; }
    void use(memory::Handles::Found found) {
        memory_ = found.handle;
        memory_owner_ = std::move(found.owner);
    }
    void use_device(const memory::DeviceParts& device) {
        if (!device) return;
        use({device.first.get(), device.first});
        memory_of_list_ = device.of_list;
    }
    /// For a slice of another operation's buffer.
    void inherit_device(const Parts& whole) {
        if (whole.is_on_device()) use({whole.memory_, whole.memory_owner_});
    }
    /// Whether any part is in device memory. Only the Stager and RDMA may then touch the bytes.
    bool is_on_device() const { return memory_ != nullptr && memory_->device() != nullptr; }
    bool is_list() const { return static_cast<bool>(list_); }
    bool is_contiguous(std::uint64_t length) const { return only_.size() >= length; }

    std::byte* start() const { return only_.data(); }

    /// The bytes from this offset to the end of their part.
    Bytes run_at(std::uint64_t offset) const {
        if (!list_) [[likely]]
            return only_.subspan(offset);
        for (const Bytes part : list()) {
            if (offset < part.size()) return part.subspan(offset);
            offset -= part.size();
        }
        return {};
    }

    /// As run_at(), if is_on_device(). A part in host memory has no handle.
    driver::LocalBuffer device_run_at(std::uint64_t offset) const {
        if (!list_) return {only_.subspan(offset), memory_};
        std::size_t index = 0;
        for (; offset >= list()[index].size(); ++index) offset -= list()[index].size();
        return {list()[index].subspan(offset), (*memory_of_list_)[index].get()};
    }

    [[gnu::always_inline]] void scatter(std::uint64_t offset, ConstBytes bytes) const {
        if (list_) [[unlikely]]
            return scatter_over_list(offset, bytes);
        copy_bytes(only_.data() + offset, bytes);
    }

    template <class Predicate>
    bool all_of(Predicate holds) const {
        return list_ ? std::ranges::all_of(list(), holds) : holds(only_);
    }

    /// Fills `bytes` from the start.
    void gather(Bytes bytes) const {
        for (std::size_t done = 0; done < bytes.size();) {
            const Bytes run = run_at(done);
            const std::size_t size = std::min(run.size(), bytes.size() - done);
            copy_bytes(bytes.data() + done, run.first(size));
            done += size;
        }
    }

private:
    std::span<Bytes> list() const {
        return {reinterpret_cast<Bytes*>(list_.data()), list_.size() / sizeof(Bytes)};
    }

    [[gnu::noinline]] void scatter_over_list(std::uint64_t offset, ConstBytes bytes) const {
        while (!bytes.empty()) {
            const Bytes run = run_at(offset);
            const std::size_t size = std::min(run.size(), bytes.size());
            copy_bytes(run.data(), bytes.first(size));
            bytes = bytes.subspan(size);
            offset += size;
        }
    }

    Bytes only_;  ///< In a list, the first part.
    driver::MemoryHandle* memory_ = nullptr;
    std::shared_ptr<driver::MemoryHandle> memory_owner_;
    Buffer list_;
    std::shared_ptr<memory::DeviceParts::List> memory_of_list_;
};

}  // namespace braid::message
