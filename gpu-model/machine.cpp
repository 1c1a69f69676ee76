#include "gpu-model/machine.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>

namespace gpu_model {
namespace {

std::atomic<Machine*> current;
const Machine* of_parent;

void forget_parent() {
    ContextStack::of_this_thread().depth = 0;
    Machine* machine = current.exchange(nullptr);
    if (!machine) return;
    machine->ipc_socket = File();
    of_parent = machine;
}

[[gnu::constructor]] void watch_forks() {
    pthread_atfork(nullptr, nullptr, forget_parent);
}

[[gnu::destructor]] void fail_after_a_breach() {
    const Machine* machine = current;
    const std::uint64_t breaches = machine ? machine->report.value(Counter::breaches) : 0;
    if (breaches == 0) return;
    std::fflush(nullptr);
    complain("this process breached the driver's rules " + std::to_string(breaches) + " time(s)");
    _exit(1);
}

}  // namespace

Machine& Machine::get() {
    Machine* machine = current;
    if (machine) return *machine;
    auto fresh = std::make_unique<Machine>();
    fresh->inherited = of_parent;
    return current.compare_exchange_strong(machine, fresh.get()) ? *fresh.release() : *machine;
}

ContextStack& ContextStack::of_this_thread() {
    thread_local ContextStack stack{};
    return stack;
}

}  // namespace gpu_model
