// The names of results, for the driver and the runtime.
#pragma once

#include "gpu-model/abi.hpp"

namespace gpu_model {

struct ErrorText {
    Result result;
    const char* driver_name;
    const char* runtime_name;
    const char* description;
};

inline constexpr ErrorText error_texts[] = {
    {Result::success, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    {Result::invalid_value, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
    {Result::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
    {Result::not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError",
     "the driver is not initialised"},
    {Result::no_device, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "there is no GPU"},
    {Result::invalid_device, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "no such GPU"},
    {Result::invalid_context, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized",
     "no valid context"},
    {Result::operating_system, "CUDA_ERROR_OPERATING_SYSTEM", "cudaErrorOperatingSystem",
     "a system call failed"},
    {Result::invalid_handle, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid handle"},
    {Result::not_found, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "not found"},
    {Result::not_ready, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "not complete yet"},
    {Result::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS", "cudaErrorIllegalAddress",
     "the GPU used a bad address"},
    {Result::context_is_destroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "cudaErrorContextIsDestroyed",
     "the context was destroyed"},
    {Result::host_memory_already_registered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "cudaErrorHostMemoryAlreadyRegistered", "the memory is registered already"},
    {Result::host_memory_not_registered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "cudaErrorHostMemoryNotRegistered", "the memory is not registered"},
    {Result::not_supported, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "not supported"},
    {Result::unknown, "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "unknown error"},
};

/// Null for a result that the stand-in never gives.
inline const ErrorText* text_of(Result result) {
    for (const ErrorText& text : error_texts) {
        if (text.result == result) return &text;
    }
    return nullptr;
}

}  // namespace gpu_model
