#pragma once

#include <optional>
#include <span>
#include <vector>

#include "efa-model/pins.hpp"

namespace efa_model {

/// Bytes in the memory of some process.
struct Piece {
    int pid;
    std::uint64_t address;
    std::uint32_t length;
    /// Null if they are not pinned. They are then reached by their address.
    PinTable* pins = nullptr;
    std::uint32_t slot = 0;
    /// If they are in a dmabuf, that process's descriptor. `address` is then an offset in its file.
    std::optional<int> dmabuf;

    Piece part(std::uint32_t offset, std::uint32_t size) const {
        return {pid, address + offset, size, pins, slot, dmabuf};
    }
};

/// Copies between processes as a NIC does: from and to the pages that were registered.
class Dma {
public:
    struct Result {
        /// ESRCH if a process has ended; EFAULT if nothing readable is mapped at an address.
        int error = 0;
        // The program has other pages at that address now, with other bytes in them.
        bool stale_source = false;
        bool stale_sink = false;
        /// Those that came from or went to a dmabuf.
        std::uint64_t device_bytes = 0;
    };

    /// Must come before the first copy of pinned memory or of a dmabuf.
    void start();

    /// Copies all of `sources`, for which `sinks` must have room. One of the two is in this process.
    Result copy(std::span<const Piece> sources, std::span<const Piece> sinks);

private:
    bool move(const Piece& source, const Piece& sink, Result& result);
    bool fill_pipe(const Piece& source);
    bool drain_pipe(const Piece& sink);
    bool look_for_stale_pages(const Piece& source, const Piece& sink, Result& result);
    bool is_stale(const Piece& sample);

    // Pinned pages can only be copied to and from a file.
    File reader_;
    File writer_;
    /// As large as the pipe.
    std::vector<std::byte> bounce_;
};

}  // namespace efa_model
