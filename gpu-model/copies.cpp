// Entry points: copies and fills.
#include <algorithm>
#include <cstring>
#include <span>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"

namespace gpu_model {
namespace {

using Parts = std::vector<std::span<std::byte>>;

/// One end of a copy.
struct Side {
    /// Where the CPU can reach its bytes. Only VMM has more than one part.
    Parts parts;
    bool is_device = false;
    bool is_pageable = false;
};

/// What the name of the call says that a pointer is.
enum class Declared { any, host, device };

struct End {
    Address address;
    Declared declared = Declared::any;
};

/// The stream of a call that returns only when it is complete.
constexpr std::optional<Handle> synchronous;

/// Finds the memory, and makes `work` keep it.
Side resolve(const Call& call, End end, std::size_t size, Access needed, Work& work) {
    const AddressSpace& memory = call.machine.memory;
    require(end.address != 0);
    if (end.declared != Declared::device && !memory.find(end.address) && !memory.is_vacant(end.address)) {
        return {.parts = {{pointer_to(end.address), size}}, .is_pageable = true};
    }
    auto allocation = call.allocation(end.address);
    require(end.declared != Declared::host || allocation->cpu_may_touch());
    Side side{.is_device = !allocation->is_host()};
    for (Address address = end.address;;) {
        require(allocation->access >= needed);
        const std::size_t part = std::min<std::size_t>(size, allocation->range.end() - address);
        side.parts.emplace_back(allocation->view_of(address), part);
        work.uses.push_back(allocation);
        address += part;
        size -= part;
        if (size == 0) return side;
        allocation = allocation->kind == Kind::vmm ? memory.find(address) : nullptr;
        if (!allocation || allocation->kind != Kind::vmm) {
            call.refuse(
                Counter::breach_bounds, Result::invalid_value,
                "ran " + std::to_string(size) + " bytes past an allocation's end, " + to_hex(address));
        }
    }
}

void move_bytes(const Parts& to, const Parts& from) {
    auto next = to.begin();
    std::span<std::byte> room;
    for (std::span<std::byte> source : from) {
        while (!source.empty()) {
            if (room.empty()) room = *next++;
            const std::size_t size = std::min(room.size(), source.size());
            std::memmove(room.data(), source.data(), size);
            room = room.subspan(size);
            source = source.subspan(size);
        }
    }
}

Result start(Call& call, Stream& stream, Work work) {
    const auto queued = call.enqueue(stream, std::move(work));
    return queued->is_synchronous ? call.machine.engine.wait(*queued, call.lock) : Result::success;
}

void count_copy(Report& report, const Side& to, const Side& from, std::size_t size) {
    report.count(Counter::copies);
    if (to.is_device) {
        report.count(from.is_device ? Counter::bytes_device_to_device : Counter::bytes_to_device, size);
    } else if (from.is_device) {
        report.count(Counter::bytes_to_host, size);
    }
}

Result copy(Call& call, End target, End source, std::size_t size, std::optional<Handle> on) {
    Stream& stream = call.stream(on.value_or(0));
    if (size == 0) return Result::success;
    Work work;
    const Side to = resolve(call, target, size, Access::read_write, work);
    Side from = resolve(call, source, size, Access::read, work);

    // An "asynchronous" copy to pageable memory, or within the host, is complete when it returns. One from
    // pageable memory has taken its bytes by then, and may have waited for the stream to do so.
    work.is_synchronous = !on || to.is_pageable || (!to.is_device && !from.is_device);
    if (on && (work.is_synchronous || from.is_pageable)) call.machine.report.count(Counter::blocking_calls);
    std::shared_ptr<std::byte[]> staged;
    if (from.is_pageable && !work.is_synchronous) {
        staged.reset(new std::byte[size]);
        std::memcpy(staged.get(), from.parts.front().data(), size);
        from.parts = {{staged.get(), size}};
    }
    count_copy(call.machine.report, to, from, size);
    work.action = [to, from, staged] { move_bytes(to.parts, from.parts); };
    return start(call, stream, std::move(work));
}

template <class Element>
Result fill(Call& call, Address address, Element value, std::size_t count, std::optional<Handle> on) {
    Stream& stream = call.stream(on.value_or(0));
    if (count == 0) return Result::success;
    require(address % sizeof(Element) == 0 && count <= SIZE_MAX / sizeof(Element));
    Work work{.is_synchronous = !on};
    const Side to =
        resolve(call, {address, Declared::device}, count * sizeof value, Access::read_write, work);
    work.action = [to, value] {
        for (const std::span<std::byte> part : to.parts) {
            // Each step doubles what is filled.
            std::memcpy(part.data(), &value, sizeof value);
            for (std::size_t filled = sizeof value; filled < part.size(); filled *= 2) {
                std::memcpy(part.data() + filled, part.data(), std::min(filled, part.size() - filled));
            }
        }
    };
    return start(call, stream, std::move(work));
}

}  // namespace

Result cuMemcpy(Address to, Address from, std::size_t size) {
    return enter(blocks, [&](Call& call) { return copy(call, {to}, {from}, size, synchronous); });
}

Result cuMemcpyHtoD_v2(Address to, Address from, std::size_t size) {
    return enter(blocks, [&](Call& call) {
        return copy(call, {to, Declared::device}, {from, Declared::host}, size, synchronous);
    });
}

Result cuMemcpyDtoH_v2(Address to, Address from, std::size_t size) {
    return enter(blocks, [&](Call& call) {
        return copy(call, {to, Declared::host}, {from, Declared::device}, size, synchronous);
    });
}

Result cuMemcpyDtoD_v2(Address to, Address from, std::size_t size) {
    return enter(blocks, [&](Call& call) {
        return copy(call, {to, Declared::device}, {from, Declared::device}, size, synchronous);
    });
}

Result cuMemcpyAsync(Address to, Address from, std::size_t size, Handle stream) {
    return enter(needs_context, [&](Call& call) { return copy(call, {to}, {from}, size, stream); });
}

Result cuMemcpyHtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
    return enter(needs_context, [&](Call& call) {
        return copy(call, {to, Declared::device}, {from, Declared::host}, size, stream);
    });
}

Result cuMemcpyDtoHAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
    return enter(needs_context, [&](Call& call) {
        return copy(call, {to, Declared::host}, {from, Declared::device}, size, stream);
    });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size, Handle stream) {
    return enter(needs_context, [&](Call& call) {
        return copy(call, {to, Declared::device}, {from, Declared::device}, size, stream);
    });
}

Result cuMemsetD8_v2(Address address, std::uint8_t value, std::size_t count) {
    return enter(blocks, [&](Call& call) { return fill(call, address, value, count, synchronous); });
}

Result cuMemsetD32_v2(Address address, std::uint32_t value, std::size_t count) {
    return enter(blocks, [&](Call& call) { return fill(call, address, value, count, synchronous); });
}

Result cuMemsetD8Async(Address address, std::uint8_t value, std::size_t count, Handle stream) {
    return enter(needs_context, [&](Call& call) { return fill(call, address, value, count, stream); });
}

Result cuMemsetD32Async(Address address, std::uint32_t value, std::size_t count, Handle stream) {
    return enter(needs_context, [&](Call& call) { return fill(call, address, value, count, stream); });
}

}  // namespace gpu_model
