#include "driver/cuda/context.hpp"

namespace braid::driver::cuda {

Context::Context(ContextHandle handle, int ordinal) : handle_(handle) {
    const Library& cu = library();
    if (handle_ == nullptr) {
        int device = 0;
        check(cu.DeviceGet(&device, ordinal), "cuDeviceGet");
        check(cu.DevicePrimaryCtxRetain(&handle_, device), "cuDevicePrimaryCtxRetain");
        retained_device_ = device;
    }
    check(cu.CtxGetId(handle_, &id_), "cuCtxGetId");
}

Context::~Context() {
    if (retained_device_) library().DevicePrimaryCtxRelease_v2(*retained_device_);
}

// After cudaDeviceReset() the handle is valid again, but the streams and events that were made with it are
// not.
Context::Scope::Scope(const Context& context) noexcept {
    unsigned long long id = 0;
    result_ = library().CtxGetId(context.handle_, &id);
    if (result_ == Result::success && id != context.id_) result_ = Result::context_is_destroyed;
    if (result_ == Result::success) result_ = library().CtxPushCurrent_v2(context.handle_);
    if (*this) library().ThreadExchangeStreamCaptureMode(&capture_mode_);
}

Context::Scope::~Scope() {
    if (!*this) return;
    library().ThreadExchangeStreamCaptureMode(&capture_mode_);
    ContextHandle popped = nullptr;
    library().CtxPopCurrent_v2(&popped);
}

}  // namespace braid::driver::cuda
