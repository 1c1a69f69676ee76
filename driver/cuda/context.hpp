#pragma once

#include "driver/cuda/library.hpp"

namespace braid::driver::cuda {

/// A CUDA context of the program's. The program may destroy it, and every Scope then fails.
class Context {
public:
    /// Null stands for that GPU's primary context: memory from the VMM calls or from a pool has none of its
    /// own. Throws Error.
    Context(ContextHandle handle, int ordinal);
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context();

    /// Unique for the life of the process, which a handle is not.
    std::uint64_t id() const { return id_; }

    /// Makes the context current on this thread, and then puts the program's own back. Meanwhile the thread's
    /// calls are exempt from graph capture: asking for an event would otherwise fail, and break a capture on
    /// any thread.
    class Scope {
    public:
        explicit Scope(const Context& context) noexcept;
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;
        ~Scope();

        Result result() const { return result_; }
        explicit operator bool() const { return result_ == Result::success; }

    private:
        Result result_;
        int capture_mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
    };

private:
    ContextHandle handle_;
    unsigned long long id_ = 0;
    std::optional<int> retained_device_;
};

}  // namespace braid::driver::cuda
