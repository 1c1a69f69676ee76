#include "driver/cuda/stream.hpp"

#include <utility>

#include "driver/log.hpp"

namespace braid::driver::cuda {
namespace {

constexpr unsigned non_blocking = 1;    // CU_STREAM_NON_BLOCKING
constexpr unsigned disable_timing = 2;  // CU_EVENT_DISABLE_TIMING

}  // namespace

Stream::Stream(std::shared_ptr<const Context> context) : context_(std::move(context)) {
    const Context::Scope scope(*context_);
    check(scope.result(), "cuCtxPushCurrent");
    check(cu_.StreamCreate(&handle_, non_blocking), "cuStreamCreate");
    for (Copy& copy : copies_) {
        const Result result = cu_.EventCreate(&copy.event, disable_timing);
        if (result != Result::success) destroy();
        check(result, "cuEventCreate");
    }
}

void Stream::destroy() noexcept {
    const Context::Scope scope(*context_);
    if (!scope) return;
    for (const Copy& copy : copies_) {
        if (copy.event != nullptr) cu_.EventDestroy_v2(copy.event);
    }
    cu_.StreamDestroy_v2(handle_);
}

Status Stream::copy(std::byte* to, ConstBytes from, std::uint64_t cookie) noexcept {
    if (started_ - ended_ == max_copies) return Status::again;
    Copy& copy = copies_[started_ % max_copies];
    const Context::Scope scope(*context_);
    if (!enqueue(scope, to, from) || !succeeds(cu_.EventRecord(copy.event, handle_)))
        return Status::bad_memory;
    copy.cookie = cookie;
    ++started_;
    return Status::ok;
}

std::optional<RdmaResult> Stream::take_result() noexcept {
    if (ended_ == started_) return std::nullopt;
    const Copy& copy = copies_[ended_ % max_copies];
    const Context::Scope scope(*context_);
    const Result result = scope ? cu_.EventQuery(copy.event) : scope.result();
    if (result == Result::not_ready) return std::nullopt;
    ++ended_;
    return RdmaResult{copy.cookie, succeeds(result)};
}

bool Stream::copy_and_wait(std::byte* to, ConstBytes from) noexcept {
    const Context::Scope scope(*context_);
    return enqueue(scope, to, from) && succeeds(cu_.StreamSynchronize(handle_));
}

bool Stream::enqueue(const Context::Scope& scope, std::byte* to, ConstBytes from) noexcept {
    return succeeds(scope.result()) &&
           succeeds(cu_.MemcpyAsync(pointer_to(to), pointer_to(from.data()), from.size(), handle_));
}

bool Stream::succeeds(Result result) noexcept {
    if (result == Result::success) return true;
    logf(std::exchange(has_logged_failure_, true) ? LogLevel::debug : LogLevel::warn,
         "a copy of GPU memory failed with {}; the memory was freed while in use, or a kernel has broken its "
         "CUDA context",
         name_of(result));
    return false;
}

}  // namespace braid::driver::cuda
