// What a test, or the braid command, can ask the model through dlsym. docs/efa-model.md lists these.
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
