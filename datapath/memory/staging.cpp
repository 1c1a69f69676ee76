#include "datapath/memory/staging.hpp"

#include "driver/cuda/stream.hpp"
#include "driver/device_memory.hpp"
#include "driver/log.hpp"

namespace braid::memory {
namespace {

using driver::Access;
using driver::LocalBuffer;
using driver::RdmaWaiter;
namespace cuda = driver::cuda;

constexpr std::size_t pool_size = StagingPool::block_size * StagingPool::block_count;

class CudaPool final : public StagingPool {
public:
    explicit CudaPool(std::shared_ptr<const cuda::Context> context) : stream_(std::move(context)) {
        const cuda::Context::Scope scope(stream_.context());
        cuda::check(cuda::library().MemHostAlloc(&memory_, pool_size, portable), "cuMemHostAlloc");
        divide(static_cast<std::byte*>(memory_));
    }
    ~CudaPool() override {
        if (const cuda::Context::Scope scope{stream_.context()}) cuda::library().MemFreeHost(memory_);
    }

    Status start(Access access, LocalBuffer device, std::byte* host, Loopback /*nic*/,
                 RdmaWaiter& waiter) noexcept override {
        if (access == Access::read) return stream_.copy(host, device.bytes, waiter.cookie());
        return stream_.copy(device.bytes.data(), {host, device.bytes.size()}, waiter.cookie());
    }

    void poll() noexcept override {
        while (const auto result = stream_.take_result()) RdmaWaiter::notify(*result);
    }

    Status read_now(ConstBytes device, std::byte* host) noexcept override {
        return stream_.copy_and_wait(host, device) ? Status::ok : Status::bad_memory;
    }

private:
    static constexpr unsigned portable = 1;  // CU_MEMHOSTALLOC_PORTABLE

    cuda::Stream stream_;
    void* memory_ = nullptr;
};

/// Copies in both directions by RDMA read over a NIC's loopback, since some EFAs have no RDMA write.
class NicPool final : public StagingPool {
public:
    NicPool() { divide(memory_.data()); }

    Status start(Access access, LocalBuffer device, std::byte* host, Loopback nic,
                 RdmaWaiter& waiter) noexcept override {
        const std::optional<driver::RdmaRail> rail = nic.connector->loopback(nic.turn);
        if (!rail) return fail("no NIC of this endpoint reaches GPU memory; see `braid info`");
        const LocalBuffer block{{host, device.bytes.size()}, &handle_};
        const bool reads_device = access == Access::read;
        const auto window = rail->rdma->expose(rail->route, reads_device ? device : block, Access::read);
        if (!window) return fail("the NIC does not register it");

        Copy& copy = copies_[(host - memory_.data()) / block_size];
        copy.begin(*rail->rdma, *window, waiter);
        const Status status = rail->rdma->read(rail->route, reads_device ? block : device,
                                               {window->key, window->address}, copy.cookie());
        if (status != Status::ok) copy.close_window();
        return status == Status::ok || status == Status::again ? status : fail("the NIC refuses to copy it");
    }

    bool has_explained_failure() const noexcept override { return logged_cause_ != nullptr; }

    Status read_now(ConstBytes /*device*/, std::byte* /*host*/) noexcept override {
        fail("a NIC cannot copy it within the call, as an injected or datagram send needs");
        return Status::unsupported;
    }

private:
    class Copy final : public RdmaWaiter {
    public:
        void begin(driver::Rdma& rdma, const driver::Window& window, RdmaWaiter& waiter) {
            rdma_ = &rdma;
            window_ = window;
            waiter_ = &waiter;
        }
        void close_window() { rdma_->revoke(window_, driver::Revocation::finished, 0); }

    private:
        void on_rdma_result(bool succeeded) noexcept override {
            close_window();
            notify({waiter_->cookie(), succeeded});
        }

        driver::Rdma* rdma_ = nullptr;
        driver::Window window_;
        RdmaWaiter* waiter_ = nullptr;
    };

    Status fail(const char* cause) noexcept {
        logf(std::exchange(logged_cause_, cause) != cause ? LogLevel::warn : LogLevel::debug,
             "cannot reach device memory that CUDA may not copy (BRAID_GPU_PATH=direct, "
             "FI_OPT_CUDA_API_PERMITTED, or another vendor's): {}",
             cause);
        return Status::bad_memory;
    }

    alignas(4096) std::array<std::byte, pool_size> memory_;
    driver::MemoryHandle handle_{nullptr, memory_};
    std::array<Copy, block_count> copies_;
    const char* logged_cause_ = nullptr;
};

}  // namespace

Bytes StagingPool::take() {
    if (free_.empty()) return {};
    const Bytes block = free_.back();
    free_.pop_back();
    return block;
}

void StagingPool::divide(std::byte* memory) {
    for (std::size_t i = 0; i < block_count; ++i) free_.emplace_back(memory + i * block_size, block_size);
}

StagingPool& Staging::pool_for(const driver::DeviceMemory& memory) {
    const bool uses_cuda = path_ != GpuPath::direct && memory.context() != nullptr;
    const auto key = uses_cuda ? std::optional(memory.context()->id()) : std::nullopt;
    if (const auto known = pools_.find(key); known != pools_.end()) return *known->second;
    if (uses_cuda) return *pools_.emplace(key, std::make_unique<CudaPool>(memory.context())).first->second;
    return *pools_.emplace(key, std::make_unique<NicPool>()).first->second;
}

void Staging::poll() noexcept {
    for (const auto& [context, pool] : pools_) pool->poll();
}

}  // namespace braid::memory
