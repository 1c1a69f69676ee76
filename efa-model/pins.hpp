#pragma once

#include <linux/io_uring.h>

#include <cstdint>
#include <memory>

#include "efa-model/system.hpp"

namespace efa_model {

/// Pinned memory, as the fixed buffers of an io_uring. The kernel pins those as it pins a NIC's regions: the
/// pages stay, whatever is mapped at their address later. One thread at a time may use a table, in any
/// process that has it.
class PinTable {
public:
    /// How another process finds the table.
    struct Handle {
        int fd;
        io_uring_params layout;
    };

    /// Null if the kernel or a sandbox refuses.
    static std::unique_ptr<PinTable> create();
    static std::unique_ptr<PinTable> borrow(int pid, const Handle& handle);
    Handle handle() const { return {ring_.fd(), layout_}; }

    /// False if the kernel refuses: for read-only memory, shared mappings of disk files, or by `ulimit -l`.
    bool pin(std::uint32_t slot, std::uint64_t address, std::uint64_t length);
    void unpin(std::uint32_t slot) { pin(slot, 0, 0); }
    void unpin_all();

    // `address` is where the bytes were when they were pinned. The pipe must have the room, or the bytes.
    bool to_pipe(int pipe, std::uint32_t slot, std::uint64_t address, std::uint32_t length) {
        return transfer(IORING_OP_WRITE_FIXED, pipe, slot, address, length);
    }
    bool from_pipe(int pipe, std::uint32_t slot, std::uint64_t address, std::uint32_t length) {
        return transfer(IORING_OP_READ_FIXED, pipe, slot, address, length);
    }

private:
    /// With one entry, each of the two mappings is within a page.
    struct Page {
        std::uint32_t words[1024];
    };

    bool map();
    bool transfer(std::uint8_t opcode, int pipe, std::uint32_t slot, std::uint64_t address,
                  std::uint32_t length);

    File ring_;
    io_uring_params layout_{};
    Mapped<Page> queues_;
    Mapped<io_uring_sqe> request_;
};

/// Whether pins are free of `ulimit -l`. Otherwise they count against it for all processes of the user
/// together.
bool can_pin_without_limit();

}  // namespace efa_model
