// Simulated RDMA. A copy takes time and touches memory at its very end, so that a buffer which is given
// back too early is damaged.
#pragma once

#include <map>
#include <optional>

#include "driver/rdma.hpp"
#include "tests/sim/fabric.hpp"

namespace braid::sim {

class Attachment;
class Rdma;

/// The open windows and running copies of one fabric.
class Transfers {
public:
    /// Whether a peer or a NIC could still touch any of these bytes.
    bool reaches(ConstBytes memory) const;
    /// Whether no copy or window is left, ignoring the windows of open regions.
    bool empty() const;
    /// Keys only increase.
    std::uint64_t last_key() const { return last_id_; }

private:
    friend class Rdma;

    struct Window {
        Rdma* owner = nullptr;
        driver::Route route = 0;
        Station peer = 0;
        Bytes memory;
        driver::Access access = driver::Access::read;
        /// Of a memory region: no FIN comes, so it may be revoked in mid-copy.
        bool is_region = false;
        std::optional<std::uint64_t> revoke_cookie{};  ///< Set while a revoke waits for copies to end.
    };
    struct Copy {
        Rdma* owner = nullptr;
        driver::Route route = 0;
        Station peer = 0;
        Bytes local;
        driver::RemoteSpot remote;
        driver::Access access = driver::Access::read;
        std::uint64_t cookie = 0;
        std::optional<std::uint32_t> immediate{};
        bool cut_short = false;
    };

    bool is_copying(std::uint64_t key) const;
    void finish_revokes();

    std::map<std::uint64_t, Window> windows_;  ///< By key.
    std::map<std::uint64_t, Copy> copies_;
    std::uint64_t last_id_ = 0;
};

class Rdma final : public driver::Rdma {
public:
    Rdma(Fabric& fabric, Attachment& attachment)
        : fabric_(fabric), attachment_(attachment), agenda_(fabric.world()) {}

    const driver::RdmaTraits& rdma_traits() const noexcept override { return *fabric_.options().rdma; }
    std::optional<driver::Window> expose(driver::Route route, driver::LocalBuffer buffer,
                                         driver::Access access) noexcept override;
    bool revoke(const driver::Window& window, driver::Revocation why, std::uint64_t cookie) noexcept override;
    Status read(driver::Route route, driver::LocalBuffer sink, driver::RemoteSpot source,
                std::uint64_t cookie) noexcept override;
    Status write(driver::Route route, driver::LocalBuffer source, driver::RemoteSpot sink,
                 std::uint64_t cookie) noexcept override;

    bool accept_immediates(driver::Route route) noexcept override;
    Status write_with_immediate(driver::Route route, driver::LocalBuffer source, driver::RemoteSpot sink,
                                std::uint32_t data, std::uint64_t cookie) noexcept override;

    void cut_short(driver::Route route);
    /// The process is gone, and its windows and copies with it.
    void abandon();
    /// Fails the test if a window or a copy is left.
    void check_idle() const;

private:
    friend class Transfers;

    Status start(Transfers::Copy copy);
    void finish(std::uint64_t id);
    bool move_bytes(const Transfers::Copy& copy);
    bool send_immediate(const Transfers::Copy& copy, const Transfers::Window& window);

    Fabric& fabric_;
    Attachment& attachment_;
    Agenda agenda_;
    std::size_t running_ = 0;
    Time idle_at_{};
};

}  // namespace braid::sim
