#pragma once

#include <memory>

#include "driver/cuda/context.hpp"
#include "driver/link.hpp"

namespace braid::driver::cuda {

/// Copies that run one after another, and never behind the program's kernels.
class Stream {
public:
    static constexpr std::size_t max_copies = 64;

    /// Throws Error.
    explicit Stream(std::shared_ptr<const Context> context);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() { destroy(); }

    const Context& context() const { return *context_; }

    /// As Rdma::read(), and take_result() has the result. Host memory must be pinned, or the call blocks.
    Status copy(std::byte* to, ConstBytes from, std::uint64_t cookie) noexcept;
    /// That of the oldest copy, if it has ended.
    std::optional<RdmaResult> take_result() noexcept;

    bool copy_and_wait(std::byte* to, ConstBytes from) noexcept;

private:
    struct Copy {
        EventHandle event = nullptr;
        std::uint64_t cookie = 0;
    };

    bool succeeds(Result result) noexcept;
    bool enqueue(const Context::Scope& scope, std::byte* to, ConstBytes from) noexcept;
    void destroy() noexcept;

    const Library& cu_ = library();
    std::shared_ptr<const Context> context_;
    StreamHandle handle_ = nullptr;
    std::array<Copy, max_copies> copies_{};
    std::uint64_t started_ = 0;
    std::uint64_t ended_ = 0;
    bool has_logged_failure_ = false;
};

}  // namespace braid::driver::cuda
