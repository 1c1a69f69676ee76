#include "gpu-model/call.hpp"

#include <dlfcn.h>

#include <cstring>

namespace gpu_model {
namespace {

bool is_in_braid(const void* code) {
    Dl_info module{};
    return dladdr(code, &module) != 0 && std::string_view(basename(module.dli_fname)).starts_with("libbraid");
}

}  // namespace

Call::Call(unsigned traits, const char* name, const void* caller) : machine(Machine::get()), name_(name) {
    machine.report.count(Counter::calls);
    if (traits & blocks) machine.report.count(Counter::blocking_calls);
    // Before the lock, since dladdr takes the loader's.
    if (machine.forbids_calls) {
        breach(Counter::breach_forbidden_call, "was called while calls are forbidden");
    } else if (machine.forbids_braid && !(traits & harmless) && is_in_braid(caller)) {
        breach(Counter::breach_forbidden_call, "was called by Braid under braid-calls=off");
    }
    lock = Lock(machine.mutex);
    require(machine.is_initialized || (traits & needs_no_init), Result::not_initialized);
    if (traits & needs_context) context_handle();
}

void Call::breach(Counter kind, const std::string& what) const {
    machine.report.breach(kind, std::string(name_) + " " + what);
}

void Call::refuse(Counter kind, Result result, const std::string& what) const {
    breach(kind, what);
    throw Refusal{result};
}

Gpu& Call::gpu(int device) const {
    require(static_cast<std::size_t>(device) < machine.gpus.size(), Result::invalid_device);
    return machine.gpus[device];
}

Handle Call::context_handle() const {
    const Handle handle = ContextStack::of_this_thread().top();
    if (handle == 0) {
        refuse(Counter::breach_no_context, Result::invalid_context, "was called with no current context");
    }
    if (!machine.contexts.contains(handle)) {
        refuse(Counter::breach_no_context, Result::context_is_destroyed,
               "was called in a context that was destroyed");
    }
    return handle;
}

Stream& Call::stream(Handle handle) const {
    const auto found =
        machine.streams.find(handle <= last_default_stream ? context().default_stream : handle);
    if (found != machine.streams.end()) return found->second;
    refuse(Counter::breach_destroyed_handle, Result::invalid_handle,
           "was given a stream that does not exist");
}

Event& Call::event(Handle handle) const {
    const auto found = machine.events.find(handle);
    if (found != machine.events.end()) return found->second;
    refuse(Counter::breach_destroyed_handle, Result::invalid_handle,
           "was given an event that does not exist");
}

std::shared_ptr<Allocation> Call::allocation(Address address) const {
    if (auto found = machine.memory.find(address)) return found;
    require(machine.memory.is_vacant(address));
    refuse(Counter::breach_use_after_free, Result::invalid_value,
           "was given " + to_hex(address) + ", which is freed or was never allocated");
}

std::shared_ptr<Work> Call::enqueue(Stream& stream, Work work) const {
    const auto follow = [&](const Stream& other) {
        if (other.last) work.after.push_back(other.last);
    };
    const Stream& default_stream = machine.streams.at(machine.contexts.at(stream.context).default_stream);
    if (&stream == &default_stream) {
        for (const auto& [handle, other] : machine.streams) {
            if (other.context == stream.context && other.is_blocking) follow(other);
        }
    } else {
        follow(stream);
        if (stream.is_blocking) follow(default_stream);
    }
    auto queued = std::make_shared<Work>(std::move(work));
    machine.engine.submit(queued, machine.settings.delay);
    return stream.last = queued;
}

Allocation& Call::adopt(Allocation& allocation) const {
    allocation.context = context_handle();
    allocation.device = context().device;
    return allocation;
}

void Call::free(const Allocation& allocation) const {
    if (machine.engine.abandon(allocation)) {
        breach(Counter::breach_use_after_free,
               "released " + to_hex(allocation.range.start) + " while a copy of it was in flight");
    }
    machine.memory.remove(allocation);
}

Result result_of_exception(const char* name) noexcept try { throw; } catch (const Refusal& refusal) {
    return refusal.result;
} catch (const std::exception& error) {
    complain(std::string(name) + ": " + error.what());
    return Result::operating_system;
}

}  // namespace gpu_model
