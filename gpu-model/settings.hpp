// What the variable GPU_MODEL asks for. docs/gpu-model.md describes each setting.
#pragma once

#include <chrono>
#include <cstdint>

namespace gpu_model {

inline constexpr std::uint32_t max_gpus = 16;

struct Settings {
    std::uint32_t gpus = 1;
    std::chrono::microseconds delay{100};
    bool dmabuf = true;
    bool ipc = true;
    /// If not, libbraid may only make queries and export dmabufs.
    bool braid_calls = true;
    bool init_after_fork = false;

    /// Throws std::runtime_error, naming the valid choices.
    static Settings from_environment();
};

}  // namespace gpu_model
