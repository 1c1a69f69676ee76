// Entry points: streams and events. Each knows its context, so asking about one needs no current context.
#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

void create_stream(Call& call, Handle* stream, unsigned flags) {
    require((flags & ~stream_non_blocking) == 0);
    out(stream) = call.machine.new_handle();
    call.machine.streams[*stream] = {.context = call.context_handle(), .is_blocking = flags == 0};
}

}  // namespace

Result cuStreamCreate(Handle* stream, unsigned flags) {
    return enter(needs_context, [&](Call& call) { create_stream(call, stream, flags); });
}

Result cuStreamCreateWithPriority(Handle* stream, unsigned flags, int /*priority*/) {
    return enter(needs_context, [&](Call& call) { create_stream(call, stream, flags); });
}

// Its work goes on.
Result cuStreamDestroy_v2(Handle stream) {
    return enter(plain, [&](Call& call) {
        require(stream > last_default_stream, Result::invalid_handle);
        const Stream& ending = call.stream(stream);
        auto& orphans = call.machine.contexts.at(ending.context).orphans;
        if (ending.last) orphans.push_back(ending.last);
        std::erase_if(orphans, [](const auto& work) { return work->is_done; });
        call.machine.streams.erase(stream);
    });
}

Result cuStreamQuery(Handle stream) {
    return enter(plain, [&](Call& call) {
        const std::shared_ptr<Work> last = call.stream(stream).last;
        return last && !last->was_reported ? call.machine.engine.query(*last, call.lock) : Result::success;
    });
}

Result cuStreamSynchronize(Handle stream) {
    return enter(blocks, [&](Call& call) {
        const auto point = call.enqueue(call.stream(stream), {});
        return call.machine.engine.wait(*point, call.lock);
    });
}

Result cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
    return enter(needs_context, [&](Call& call) {
        require(flags == 0);
        Stream& waiting = call.stream(stream);
        if (const auto& point = call.event(event).point) call.enqueue(waiting, {.after = {point}});
    });
}

// There are no graphs to capture, so the mode only has to be remembered.
Result cuThreadExchangeStreamCaptureMode(int* mode) {
    constexpr int relaxed = 2;
    thread_local int current = 0;
    return enter(harmless, [&](Call&) {
        require(mode && *mode >= 0 && *mode <= relaxed);
        std::swap(*mode, current);
    });
}

Result cuEventCreate(Handle* event, unsigned flags) {
    constexpr unsigned all_flags = 7;
    return enter(needs_context, [&](Call& call) {
        require((flags & ~all_flags) == 0);
        out(event) = call.machine.new_handle();
        call.machine.events[*event] = {.context = call.context_handle()};
    });
}

Result cuEventDestroy_v2(Handle event) {
    return enter(plain, [&](Call& call) {
        call.event(event);
        call.machine.events.erase(event);
    });
}

Result cuEventRecord(Handle event, Handle stream) {
    return enter(needs_context, [&](Call& call) {
        Event& recorded = call.event(event);
        Stream& on = call.stream(stream);
        require(recorded.context == on.context, Result::invalid_handle);
        recorded.point = call.enqueue(on, {});
    });
}

Result cuEventQuery(Handle event) {
    return enter(plain, [&](Call& call) {
        const std::shared_ptr<Work> point = call.event(event).point;
        return point ? call.machine.engine.query(*point, call.lock) : Result::success;
    });
}

Result cuEventSynchronize(Handle event) {
    return enter(blocks, [&](Call& call) {
        const std::shared_ptr<Work> point = call.event(event).point;
        return point ? call.machine.engine.wait(*point, call.lock) : Result::success;
    });
}

}  // namespace gpu_model
