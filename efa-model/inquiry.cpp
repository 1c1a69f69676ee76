// What a test, or the braid command, can ask the model through dlsym.
#include <algorithm>
#include <string_view>

#include "efa-model/machine.hpp"

using efa_model::counter_names;
using efa_model::Machine;

#pragma GCC visibility push(default)
extern "C" {

/// Null after the last.
const char* efa_model_counter_name(unsigned index) {
    return index < counter_names.size() ? counter_names[index] : nullptr;
}

/// UINT64_MAX for an unknown name or bad settings.
std::uint64_t efa_model_counter(const char* name) {
    const auto* found = std::ranges::find(counter_names, std::string_view(name));
    if (found == counter_names.end()) return UINT64_MAX;
    try {
        return Machine::get().counter(found - counter_names.begin());
    } catch (const std::exception& error) {
        efa_model::complain(error.what());
        return UINT64_MAX;
    }
}

/// Kills or heals a device for all processes on the caller's fabric. Returns 0 or an errno.
int efa_model_set_device(unsigned host, unsigned device, const char* state) {
    using namespace efa_model;
    // In the order of Health.
    constexpr std::array<std::string_view, 4> states = {"up", "cut", "down", "fatal"};
    const auto* found = std::ranges::find(states, state ? state : "");
    if (found == states.end() || host >= max_hosts || device >= max_devices) return EINVAL;
    try {
        const DeviceId port{static_cast<std::uint16_t>(host), static_cast<std::uint8_t>(device)};
        Machine::get().set_health(port, static_cast<Health>(found - states.begin()));
        return 0;
    } catch (const std::exception& error) {
        complain(error.what());
        return ENODEV;
    }
}

/// What is wrong with the EFA_MODEL_* variables, or null. Valid until this thread calls again.
const char* efa_model_check_settings() {
    thread_local std::string problem;
    try {
        efa_model::Settings::from_environment();
        return nullptr;
    } catch (const std::exception& error) {
        problem = error.what();
        return problem.c_str();
    }
}
}
#pragma GCC visibility pop
