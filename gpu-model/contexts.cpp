// Entry points: contexts.
#include <algorithm>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

constexpr unsigned all_context_flags = 0xff;

void create(Machine& machine, Handle handle, int device, unsigned flags) {
    const Handle default_stream = machine.new_handle();
    machine.streams[default_stream] = {.context = handle, .is_blocking = true};
    machine.contexts[handle] = {device, flags, machine.new_handle(), default_stream};
}

/// All that the context owns goes with it.
void destroy(Machine& machine, Handle handle) {
    const AddressSpace::Allocations allocations = machine.memory.allocations();
    for (const auto& [start, allocation] : allocations) {
        if (allocation->context != handle) continue;
        machine.engine.abandon(*allocation);
        machine.memory.remove(*allocation);
    }
    const auto is_owned = [&](const auto& entry) { return entry.second.context == handle; };
    std::erase_if(machine.streams, is_owned);
    std::erase_if(machine.events, is_owned);
    machine.contexts.erase(handle);
}

bool is_primary(const Machine& machine, Handle handle) {
    return std::ranges::find(machine.gpus, handle, &Gpu::primary) != machine.gpus.end();
}

/// A primary context's handle is valid even while nobody retains it.
void check_handle(const Call& call, Handle handle) {
    require(handle != 0);
    if (call.machine.contexts.contains(handle) || is_primary(call.machine, handle)) return;
    call.refuse(Counter::breach_destroyed_handle, Result::invalid_context,
                "was given a context that does not exist");
}

void push(Handle handle) {
    ContextStack& stack = ContextStack::of_this_thread();
    require(stack.depth < stack.handles.size(), Result::out_of_memory);
    stack.handles[stack.depth++] = handle;
}

/// For queries, with which programs find out whether there is a context: having none is no breach.
const Context& queried(const Call& call, Handle handle = 0) {
    if (handle == 0) handle = ContextStack::of_this_thread().top();
    require(handle != 0, Result::invalid_context);
    require(call.machine.contexts.contains(handle), Result::context_is_destroyed);
    return call.machine.contexts.at(handle);
}

void create_and_push(Call& call, Handle* context, unsigned flags, int device) {
    call.gpu(device);
    require((flags & ~all_context_flags) == 0);
    out(context) = call.machine.new_handle();
    push(*context);
    create(call.machine, *context, device, flags);
}

}  // namespace

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
    return enter(harmless, [&](Call& call) {
        Gpu& gpu = call.gpu(device);
        out(context) = gpu.primary;
        if (!call.machine.contexts.contains(gpu.primary)) create(call.machine, gpu.primary, device, 0);
        ++gpu.primary_users;
    });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
    return enter(harmless, [&](Call& call) {
        Gpu& gpu = call.gpu(device);
        require(gpu.primary_users > 0, Result::invalid_context);
        if (--gpu.primary_users == 0) destroy(call.machine, gpu.primary);
    });
}

Result cuDevicePrimaryCtxReset_v2(int device) {
    return enter(blocks, [&](Call& call) { destroy(call.machine, call.gpu(device).primary); });
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
    return enter(harmless, [&](Call& call) {
        const Handle primary = call.gpu(device).primary;
        out(is_active) = call.machine.contexts.contains(primary);
        out(flags) = *is_active ? queried(call, primary).flags : 0;
    });
}

Result cuCtxCreate_v2(Handle* context, unsigned flags, int device) {
    return enter(blocks, [&](Call& call) { create_and_push(call, context, flags, device); });
}

// The parameters limit the share of the GPU that kernels get, and there are no kernels.
Result cuCtxCreate_v4(Handle* context, const void* /*parameters*/, unsigned flags, int device) {
    return enter(blocks, [&](Call& call) { create_and_push(call, context, flags, device); });
}

Result cuCtxDestroy_v2(Handle context) {
    return enter(blocks, [&](Call& call) {
        check_handle(call, context);
        require(!is_primary(call.machine, context), Result::invalid_context);
        destroy(call.machine, context);
        ContextStack& stack = ContextStack::of_this_thread();
        if (stack.top() == context) --stack.depth;
    });
}

Result cuCtxPushCurrent_v2(Handle context) {
    return enter(harmless, [&](Call& call) {
        check_handle(call, context);
        push(context);
    });
}

Result cuCtxPopCurrent_v2(Handle* context) {
    return enter(harmless, [&](Call& call) {
        ContextStack& stack = ContextStack::of_this_thread();
        if (stack.depth == 0) {
            call.refuse(Counter::breach_no_context, Result::invalid_context, "found no context to pop");
        }
        if (context) *context = stack.top();
        --stack.depth;
    });
}

Result cuCtxSetCurrent(Handle context) {
    return enter(harmless, [&](Call& call) {
        if (context != 0) check_handle(call, context);
        ContextStack& stack = ContextStack::of_this_thread();
        if (stack.depth > 0) --stack.depth;
        if (context != 0) push(context);
    });
}

Result cuCtxGetCurrent(Handle* context) {
    return enter(harmless, [&](Call&) { out(context) = ContextStack::of_this_thread().top(); });
}

Result cuCtxGetDevice(int* device) {
    return enter(harmless, [&](Call& call) { out(device) = queried(call).device; });
}

Result cuCtxGetDevice_v2(int* device, Handle context) {
    return enter(harmless, [&](Call& call) { out(device) = queried(call, context).device; });
}

Result cuCtxGetId(Handle context, std::uint64_t* id) {
    return enter(harmless, [&](Call& call) { out(id) = queried(call, context).id; });
}

Result cuCtxGetFlags(unsigned* flags) {
    return enter(harmless, [&](Call& call) { out(flags) = queried(call).flags; });
}

Result cuCtxSetFlags(unsigned flags) {
    return enter(needs_context, [&](Call& call) {
        require((flags & ~all_context_flags) == 0);
        call.context().flags = flags;
    });
}

Result cuCtxSynchronize() {
    return enter(needs_context | blocks, [&](Call& call) {
        Work point{.after = call.context().orphans};
        for (const auto& [handle, stream] : call.machine.streams) {
            if (stream.context == call.context_handle() && stream.last) point.after.push_back(stream.last);
        }
        // The point is on no stream. On the default stream, it would make that wait for non-blocking ones.
        const auto queued = std::make_shared<Work>(point);
        call.machine.engine.submit(queued, {});
        const Result result = call.machine.engine.wait(*queued, call.lock);
        for (const auto& work : point.after) work->was_reported = true;
        return result;
    });
}

}  // namespace gpu_model
