// A pcap file of Braid packets. docs/capture.md has the layout, and tools/wireshark/braid.lua reads it.
#pragma once

#include <string>
#include <vector>

#include "driver/fork.hpp"
#include "driver/link.hpp"

namespace braid::driver::capture {

/// Stands in for a packet's IP and UDP headers, which a link does not show. It precedes each packet.
struct Envelope {
    static constexpr std::uint8_t sent = 1;
    static constexpr std::uint8_t congested = 2;

    std::uint8_t version = 1;
    std::uint8_t flags = 0;
    Locator local{};
    Locator remote{};  ///< None on a received packet: a link does not tell who sent it.
};
static_assert(sizeof(Envelope) == 64);

/// Once a write has failed, the file stays as it was before that write, and takes nothing more.
class File {
public:
    using Clock = std::chrono::system_clock;

    /// Never overwrites a file. Throws Error, unless the cause is a full disk.
    explicit File(std::string path);

    void add(Clock::time_point time, const Envelope& envelope, ConstBytes head, ConstBytes body) noexcept;
    /// Hands all that was added to the kernel, where it outlives the process.
    void flush() noexcept;

    bool has_stopped() const { return !descriptor_; }

private:
    void append(ConstBytes bytes) { pending_.insert(pending_.end(), bytes.begin(), bytes.end()); }
    void stop(int error) noexcept;

    std::string path_;
    PrivateDescriptor descriptor_;
    std::uint64_t size_ = 0;
    std::uint64_t max_size_ = UINT64_MAX;
    std::vector<std::byte> pending_;  ///< It never outgrows its first capacity.
};

}  // namespace braid::driver::capture
