// Host memory through which the bytes of device memory pass, and what copies them there and back.
#pragma once

#include <map>
#include <vector>

#include <braid/domain.hpp>

#include "driver/transport.hpp"

namespace braid::memory {

/// One of an endpoint's NICs, for a copy that CUDA may not make. See driver::Connector::loopback().
struct Loopback {
    driver::Connector* connector = nullptr;
    std::uint32_t turn = 0;
};

/// A fixed number of pinned blocks, since pinning more could block a poll. A block has one copy at a time.
class StagingPool {
public:
    static constexpr std::size_t block_size = 64 << 10;
    static constexpr std::size_t block_count = 64;

    virtual ~StagingPool() = default;

    /// Empty if all are taken.
    Bytes take();
    void give_back(Bytes block) { free_.push_back(block); }

    /// Reads or writes the device's bytes, to or from as many at `host`, in a block. It returns as
    /// driver::Rdma::read() does.
    virtual Status start(driver::Access access, driver::LocalBuffer device, std::byte* host, Loopback nic,
                         driver::RdmaWaiter& waiter) noexcept = 0;
    /// Calls the waiters of copies that have ended, unless a transport does.
    virtual void poll() noexcept {}
    /// Whether it has logged the cause of some failure.
    virtual bool has_explained_failure() const noexcept { return true; }
    /// Reads into any host memory, and blocks until that is done.
    virtual Status read_now(ConstBytes device, std::byte* host) noexcept = 0;

protected:
    /// Throws std::bad_alloc.
    void divide(std::byte* memory);

private:
    std::vector<Bytes> free_;
};

/// A domain's pools: one for each CUDA context, and one for memory that only a NIC may touch.
class Staging {
public:
    explicit Staging(GpuPath path) : path_(path) {}

    GpuPath path() const { return path_; }
    void set_path(GpuPath path) { path_ = path; }

    /// The first call for a context may block. Throws Error and std::bad_alloc.
    StagingPool& pool_for(const driver::DeviceMemory& memory);
    void poll() noexcept;

private:
    GpuPath path_;
    /// By the id of the CUDA context. The NIC's has none.
    std::map<std::optional<std::uint64_t>, std::unique_ptr<StagingPool>> pools_;
};

}  // namespace braid::memory
