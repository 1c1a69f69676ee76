// What a test, or the braid command, can ask the stand-in through dlsym.
#include <algorithm>

#include "gpu-model/machine.hpp"

namespace gpu_model {
namespace {

std::optional<Counter> counter_named(const char* name) {
    const auto* found = std::ranges::find(counter_names, std::string_view(name ? name : ""));
    if (found == counter_names.end()) return std::nullopt;
    return static_cast<Counter>(found - counter_names.begin());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Null after the last.
const char* gpu_model_counter_name(unsigned index) {
    return index < counter_names.size() ? counter_names[index] : nullptr;
}

/// Of this process. UINT64_MAX for an unknown name.
std::uint64_t gpu_model_counter(const char* name) {
    const auto counter = counter_named(name);
    return counter ? Machine::get().report.value(*counter) : UINT64_MAX;
}

/// Of all processes that share GPU_MODEL_COUNTERS. UINT64_MAX for an unknown name, or with no such file.
std::uint64_t gpu_model_total(const char* name) {
    const auto counter = counter_named(name);
    return counter ? Machine::get().report.total(*counter) : UINT64_MAX;
}

/// The same byte, where the CPU may touch it. Null if no allocation holds it.
void* gpu_model_host_view(Address address) {
    Machine& machine = Machine::get();
    const Lock lock(machine.mutex);
    const auto allocation = machine.memory.find(address);
    return allocation ? allocation->view_of(address) : nullptr;
}

/// While it is on, any driver call is a breach.
void gpu_model_forbid_calls(int on) {
    Machine::get().forbids_calls = on != 0;
}

/// While it is on, no asynchronous copy completes.
void gpu_model_hold_copies(int on) {
    Machine& machine = Machine::get();
    Lock lock(machine.mutex);
    machine.engine.hold(on != 0, lock);
}

/// While it is on, copies move nothing and end with CUDA_ERROR_ILLEGAL_ADDRESS. Later work on their stream
/// fails too, until a query or a wait has returned the error. On a GPU, the error would end the context.
void gpu_model_fail_copies(int on) {
    Machine& machine = Machine::get();
    const Lock lock(machine.mutex);
    machine.engine.fail_copies(on != 0);
}

/// What is wrong with GPU_MODEL, or null. Valid until this thread calls again.
const char* gpu_model_check_settings() {
    thread_local std::string problem;
    try {
        Settings::from_environment();
        return nullptr;
    } catch (const std::exception& error) {
        problem = error.what();
        return problem.c_str();
    }
}
}
#pragma GCC visibility pop

}  // namespace gpu_model
