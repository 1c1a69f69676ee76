// The controls of the GPU stand-in. See docs/gpu-model.md.
#pragma once

#include "tests/gpu/cuda.hpp"

namespace braid::test::stand_in {

template <class Result, class Argument>
Result control(const char* name, Argument argument) {
    return reinterpret_cast<Result (*)(Argument)>(cuda::symbol(name))(argument);
}

inline std::uint64_t counter(const char* name) {
    const auto value = control<std::uint64_t>("gpu_model_counter", name);
    if (value == UINT64_MAX) throw std::invalid_argument(std::string("the stand-in does not count ") + name);
    return value;
}

/// The same bytes, through a mapping that the CPU may touch.
inline std::span<std::byte> host_view(std::span<std::byte> memory) {
    return {control<std::byte*>("gpu_model_host_view", memory.data()), memory.size()};
}

inline void forbid_calls(bool on) {
    control<void, int>("gpu_model_forbid_calls", on);
}

inline void hold_copies(bool on) {
    control<void, int>("gpu_model_hold_copies", on);
}

inline void fail_copies(bool on) {
    control<void, int>("gpu_model_fail_copies", on);
}

}  // namespace braid::test::stand_in
