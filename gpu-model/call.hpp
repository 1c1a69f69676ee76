// What every entry point of the driver does first and last: counting, the rules, the lock and errors.
#pragma once

#include <type_traits>

#include "gpu-model/machine.hpp"

namespace gpu_model {

enum Trait : unsigned {
    plain = 0,
    /// It gives the GPU no work and cannot wait for it, so Braid may make it under braid-calls=off.
    harmless = 1,
    needs_context = 2,
    /// The real one may wait for the GPU.
    blocks = 4,
    needs_no_init = 8,
};

/// One call in progress. It holds the machine's lock. Its methods throw Refusal.
class Call {
public:
    Call(unsigned traits, const char* name, const void* caller);

    /// Counts a breach, which names this call.
    void breach(Counter kind, const std::string& what) const;
    [[noreturn]] void refuse(Counter kind, Result result, const std::string& what) const;

    Gpu& gpu(int device) const;
    /// The thread's current context. Having none is a breach.
    Handle context_handle() const;
    Context& context() const { return machine.contexts.at(context_handle()); }
    Stream& stream(Handle handle) const;
    Event& event(Handle handle) const;
    /// Memory that was freed is a breach; pageable memory is only refused.
    std::shared_ptr<Allocation> allocation(Address address) const;

    /// Puts work at the end of a stream.
    std::shared_ptr<Work> enqueue(Stream& stream, Work work) const;
    /// Gives an allocation to the current context.
    Allocation& adopt(Allocation& allocation) const;
    /// Removes an allocation. A copy that is still to use it is a breach.
    void free(const Allocation& allocation) const;

    Machine& machine;
    Lock lock;

private:
    const char* name_;
};

/// The result for the exception that is being handled.
Result result_of_exception(const char* name) noexcept;

/// Runs the body of an entry point, which returns a Result or nothing.
template <class Body>
Result enter(unsigned traits, Body body, const char* name = __builtin_FUNCTION(),
             const void* caller = __builtin_return_address(0)) noexcept {
    try {
        Call call(traits, name, caller);
        if constexpr (std::is_void_v<decltype(body(call))>) {
            body(call);
            return Result::success;
        } else {
            return body(call);
        }
    } catch (...) {
        return result_of_exception(name);
    }
}

/// Where the program wants a value. Null is refused.
template <class T>
T& out(T* pointer) {
    require(pointer != nullptr);
    return *pointer;
}

}  // namespace gpu_model
