#pragma once

#include "datapath/base/buffer.hpp"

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
    void assign(Bytes only) { only_ = only; }

    /// False if memory ran out. Constness is dropped: the kind of operation says which way bytes flow.
    template <class Part>
    bool assign(std::span<const Part> parts, BufferPool& buffers) {
        static_assert(sizeof(Part) == sizeof(Bytes));
        if (!parts.empty()) only_ = {const_cast<std::byte*>(parts[0].data()), parts[0].size()};
        if (parts.size() <= 1) return true;
        list_ = buffers.copy_of(std::as_bytes(parts));
        return static_cast<bool>(list_);
    }

    bool is_one_run() const { return !list_; }
    std::byte* start() const { return only_.data(); }

    /// The bytes from this offset to the end of their part.
    Bytes run_at(std::uint64_t offset) const {
        if (!list_) [[likely]]
            return only_.subspan(offset);
        for (const Bytes part :
             std::span(reinterpret_cast<Bytes*>(list_.data()), list_.size() / sizeof(Bytes))) {
            if (offset < part.size()) return part.subspan(offset);
            offset -= part.size();
        }
        return {};
    }

    void scatter(std::uint64_t offset, ConstBytes bytes) const {
        if (!list_) [[likely]] {
            copy_bytes(only_.data() + offset, bytes);
            return;
        }
        while (!bytes.empty()) {
            const Bytes run = run_at(offset);
            const std::size_t size = std::min(run.size(), bytes.size());
            copy_bytes(run.data(), bytes.first(size));
            bytes = bytes.subspan(size);
            offset += size;
        }
    }

    void gather(std::uint64_t offset, Bytes out) const {
        while (!out.empty()) {
            const Bytes run = run_at(offset);
            const std::size_t size = std::min(run.size(), out.size());
            copy_bytes(out.data(), run.first(size));
            out = out.subspan(size);
            offset += size;
        }
    }

private:
    Bytes only_;  ///< Or the first.
    Buffer list_;
};

}  // namespace braid::message
