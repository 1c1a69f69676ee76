// Calls to the EFA model, which the test's rig preloads.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace braid::test {

inline bool has_efa_model() {
    return dlsym(RTLD_DEFAULT, "efa_model_counter") != nullptr;
}

template <class Function>
Function* model_function(const char* name) {
    if (!has_efa_model()) throw std::runtime_error("run this test through tests/efa/on-model");
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// One of the model's counters, for all hosts together. Throws if the name is unknown.
inline std::uint64_t model_counter(const char* name) {
    const std::uint64_t value = model_function<std::uint64_t(const char*)>("efa_model_counter")(name);
    if (value == UINT64_MAX) throw std::runtime_error(std::string("the EFA model gives no counter ") + name);
    return value;
}

/// Makes a host's device "up", "cut", "down" or "fatal". Returns 0 or an errno.
inline int set_model_device(unsigned host, const char* state, unsigned device = 0) {
    return model_function<int(unsigned, unsigned, const char*)>("efa_model_set_device")(host, device, state);
}

}  // namespace braid::test
