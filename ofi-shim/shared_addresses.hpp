#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <span>
#include <string>

#include <braid/address.hpp>

namespace braid::ofi {

/// The contents of a named address vector: a list that only grows, in memory that the processes of one
/// user share. The name lasts while its creator has it open, and leaves no file behind.
class SharedAddresses {
public:
    /// Opens the list, or creates it unless `read_only`. Throws Refusal.
    SharedAddresses(const std::string& name, bool read_only);

    /// Returns the address's index, which is the same in every process. Throws Refusal.
    fi_addr_t append(const Address& address);
    std::span<const Address> addresses() const noexcept;

    /// For fi_av_attr::map_addr: the fi_addr_t of each address, in the order inserted.
    void* handles() const noexcept;

private:
    struct Segment;
    struct Unmap {
        void operator()(Segment* segment) const noexcept;
    };
    struct Descriptor {
        int number = -1;

        Descriptor() = default;
        Descriptor(const Descriptor&) = delete;
        Descriptor& operator=(const Descriptor&) = delete;
        ~Descriptor() { reset(-1); }
        void reset(int replacement) noexcept;
    };

    bool create(const std::string& label);
    bool attach(const std::string& label);

    bool read_only_;
    Descriptor memory_;
    Descriptor socket_;
    std::unique_ptr<Segment, Unmap> segment_;
};

}  // namespace braid::ofi
