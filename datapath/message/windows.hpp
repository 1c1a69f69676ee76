#pragma once

#include "datapath/wire/frames.hpp"

namespace braid::message {

/// A window as it travels: see wire::WindowHead.
struct EncodedWindow {
    ConstBytes bytes() const { return {storage.data(), size}; }

    std::array<std::byte, wire::max_window_size> storage;
    std::size_t size = 0;
};

/// One buffer, exposed to one peer on each rail that can serve it. It must last until is_closed().
class Windows : driver::RdmaWaiter {
public:
    Windows() = default;
    Windows(const Windows&) = delete;
    Windows& operator=(const Windows&) = delete;

    /// Needs !is_open().
    void open(driver::Connection& connection, driver::LocalBuffer buffer, driver::Access access);
    /// Empty unless is_open().
    EncodedWindow encode() const;
    void revoke(driver::Revocation why);

    bool is_open() const { return count_ > 0; }
    /// The peer can no longer touch the buffer.
    bool is_closed() const { return count_ == 0 && revokes_ == 0; }

protected:
    ~Windows() = default;
    /// A revoke that a link had deferred has ended. It may destroy this object.
    virtual void on_revoked() = 0;

private:
    struct Open {
        driver::Rdma* rdma;
        std::uint8_t link_name;
        driver::Window window;
    };

    void on_rdma_result(bool succeeded) noexcept final;

    std::uint32_t revokes_ = 0;
    std::uint8_t count_ = 0;
    driver::MemoryKind kind_{};
    std::array<Open, driver::max_links> open_;
};

inline bool can(const driver::RdmaRail& rail, driver::Access access, bool on_device) {
    const driver::RdmaTraits& traits = rail.rdma->rdma_traits();
    if (on_device && !traits.reaches_gpus) return false;
    return access == driver::Access::read ? traits.can_read : traits.can_write;
}

}  // namespace braid::message
