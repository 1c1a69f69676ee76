// Stands between the conformance tests and libbraid. The tests see device memory through views, and Braid
// gets only its device addresses, which fault when the CPU touches them.
//
// These definitions take the place of libbraid's for this program's calls. The library's own calls, such as
// those of RPC, are bound inside it, and treat a view as the host memory that it also is.
#include <dlfcn.h>

#include <braid/braid.hpp>

#include "tests/gpu/placement.hpp"
#include "tests/gpu/stand_in.hpp"

namespace braid {
namespace {

using test::placement;

/// libbraid's definition of the function that makes this object.
class Original {
public:
    [[gnu::noinline]] Original() {
        Dl_info caller{};
        if (::dladdr(__builtin_return_address(0), &caller) != 0 && caller.dli_sname != nullptr) {
            function_ = ::dlsym(RTLD_NEXT, caller.dli_sname);
        }
        if (function_ == nullptr) std::abort();
    }

    /// A member function takes `this` first. A reference is passed as a pointer.
    template <class Result, class... Arguments>
    Result call(Arguments... arguments) const {
        return reinterpret_cast<Result (*)(Arguments...)>(function_)(arguments...);
    }

private:
    void* function_ = nullptr;
};

template <class Byte>
std::span<Byte> on_device(std::span<Byte> bytes) {
    if (placement().arena == nullptr) return bytes;
    return {placement().arena->to_device(bytes.data()), bytes.size()};
}

/// A list of parts, on the device. It has room for one that is too long, and allocates nothing.
template <class Part>
class OnDevice {
public:
    explicit OnDevice(std::span<const Part> parts) {
        for (const Part part : parts) parts_.at(count_++) = on_device(part);
    }

    std::span<const Part> parts() const { return {parts_.data(), count_}; }

private:
    std::array<Part, 2 * max_parts> parts_{};
    std::size_t count_ = 0;
};

void show_view(Completion& completion) {
    if (placement().arena != nullptr) completion.buffer = placement().arena->to_view(completion.buffer);
}

/// Without CUDA, device memory cannot be copied within a call, so Braid refuses that. It stays a view.
ConstBytes source_for(const PostOptions& options, ConstBytes bytes) {
    return options.copy && placement().is_direct ? bytes : on_device(bytes);
}

/// Only the making of a region may call CUDA under GpuPath::direct.
class CallsAllowed {
public:
    CallsAllowed() {
        if (placement().is_direct) test::stand_in::forbid_calls(false);
    }
    CallsAllowed(const CallsAllowed&) = delete;
    CallsAllowed& operator=(const CallsAllowed&) = delete;
    ~CallsAllowed() {
        if (placement().is_direct) test::stand_in::forbid_calls(true);
    }

private:
    static inline std::mutex mutex_;
    const std::lock_guard<std::mutex> lock_{mutex_};
};

}  // namespace

/// Each domain has the whole arena as a region, for as long as anything else of it lives.
Domain::Domain(const Settings& settings) {
    static const Original original;
    original.call<void>(this, &settings);
    if (placement().arena == nullptr) return;
    const Bytes arena = placement().arena->device();
    const auto region = std::make_shared<MemoryRegion>(*this, arena, RegionOptions{.kind = MemoryKind::cuda});
    state_ = std::shared_ptr<progress::Domain>(region, state_.get());
}

MemoryRegion::MemoryRegion(Domain& domain, Bytes memory, const RegionOptions& options) {
    static const Original original;
    const Bytes placed = placement().host_regions ? memory : on_device(memory);
    RegionOptions given = options;
    if (placed.data() != memory.data()) given.kind = MemoryKind::cuda;
    const CallsAllowed allowed;
    original.call<void>(this, &domain, placed, &given);
}

Status Endpoint::send(PeerId to, ConstBytes message, const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, to, source_for(options, message), &options);
}

Status Endpoint::send(PeerId to, std::span<const ConstBytes> parts, const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, to, OnDevice(parts).parts(), &options);
}

Status Endpoint::receive(Bytes buffer, const ReceiveOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, on_device(buffer), &options);
}

Status Endpoint::receive(std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, OnDevice(parts).parts(), &options);
}

Status Endpoint::receive(Claim claim, std::span<const Bytes> parts, const ReceiveOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, claim, OnDevice(parts).parts(), &options);
}

Status Endpoint::receive_many(Bytes buffer, std::size_t min_free, const ReceiveOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, on_device(buffer), min_free, &options);
}

Status Endpoint::write(PeerId to, ConstBytes source, RemoteMemory target,
                       const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, to, source_for(options, source), target, &options);
}

Status Endpoint::write(PeerId to, std::span<const ConstBytes> parts, RemoteMemory target,
                       const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, to, OnDevice(parts).parts(), target, &options);
}

Status Endpoint::read(PeerId from, Bytes sink, RemoteMemory source, const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, from, on_device(sink), source, &options);
}

Status Endpoint::read(PeerId from, std::span<const Bytes> parts, RemoteMemory source,
                      const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, from, OnDevice(parts).parts(), source, &options);
}

Status Endpoint::write_batch(PeerId to, ConstBytes source, RemoteMemory target, std::span<const Range> ranges,
                             const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, to, on_device(source), target, ranges, &options);
}

Status Endpoint::read_batch(PeerId from, Bytes sink, RemoteMemory source, std::span<const Range> ranges,
                            const PostOptions& options) noexcept {
    static const Original original;
    return original.call<Status>(this, from, on_device(sink), source, ranges, &options);
}

std::vector<Failure> Endpoint::close(TimeLimit linger) noexcept {
    static const Original original;
    auto failures = original.call<std::vector<Failure>>(this, linger);
    for (Failure& failure : failures) show_view(failure.completion);
    return failures;
}

std::size_t CompletionQueue::poll(std::span<Completion> out) noexcept {
    static const Original original;
    const auto count = original.call<std::size_t>(this, out);
    for (Completion& completion : out.first(count)) show_view(completion);
    return count;
}

CompletionQueue::Batch CompletionQueue::poll_until_failure(std::span<Completion> out) noexcept {
    static const Original original;
    const auto batch = original.call<Batch>(this, out);
    for (Completion& completion : out.first(batch.count)) show_view(completion);
    return batch;
}

Completion CompletionQueue::next(TimeLimit timeout) noexcept {
    static const Original original;
    auto completion = original.call<Completion>(this, timeout);
    show_view(completion);
    return completion;
}

std::optional<Failure> CompletionQueue::take_failure() noexcept {
    static const Original original;
    auto failure = original.call<std::optional<Failure>>(this);
    if (failure) show_view(failure->completion);
    return failure;
}

}  // namespace braid
