// The functions that only the stand-in has. See docs/gpu-model.md.
#pragma once

#include "tests/gpu-model/cuda.hpp"

namespace braid::test::cuda {

inline constexpr Function<std::uint64_t(const char*)> counter{"gpu_model_counter"};
inline constexpr Function<std::byte*(Address)> host_view{"gpu_model_host_view"};
inline constexpr Function<void(int)> forbid_calls{"gpu_model_forbid_calls"};
inline constexpr Function<void(int)> hold_copies{"gpu_model_hold_copies"};
inline constexpr Function<void(int)> fail_copies{"gpu_model_fail_copies"};

/// As on_gpu(), with these settings.
inline void on_gpu_with(const char* settings, const std::function<void()>& body) {
    run_hosts(1, [&](Host&) {
        setenv("GPU_MODEL", settings, 1);
        start();
        body();
    });
}

}  // namespace braid::test::cuda
