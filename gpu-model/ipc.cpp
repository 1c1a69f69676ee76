// Entry points: CUDA IPC.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>

#include "gpu-model/call.hpp"
#include "gpu-model/driver.hpp"
#include "gpu-model/handover.hpp"

namespace gpu_model {
namespace {

std::uint64_t checksum_of(const Export& exported) {
    const std::string_view fields(reinterpret_cast<const char*>(&exported), offsetof(Export, checksum));
    return std::hash<std::string_view>()(fields);
}

void start_serving(Machine& machine) {
    const std::uint64_t name = random_number();
    machine.ipc_socket = serve_descriptors(name, [&machine](std::uint64_t key) {
        const Lock lock(machine.mutex);
        for (const auto& [start, allocation] : machine.memory.allocations()) {
            if (key != 0 && allocation->kind == Kind::device && allocation->ipc_key == key)
                return reopen(allocation->backing->fd());
        }
        return File();
    });
    machine.ipc_name = name;
}

/// A context maps an allocation once, however often it opens it.
Allocation* find_import(const Call& call, std::uint64_t key) {
    for (const auto& [start, allocation] : call.machine.memory.allocations()) {
        const bool is_same = allocation->kind == Kind::imported && allocation->ipc_key == key;
        if (is_same && allocation->context == call.context_handle()) return allocation.get();
    }
    return nullptr;
}

Allocation& import_memory(Call& call, const Export& exported) {
    if (Allocation* existing = find_import(call, exported.key)) return *existing;
    // The owner may be opening a handle of ours, and need our answer first.
    call.lock.unlock();
    File file = fetch_descriptor(exported);
    call.lock.lock();
    require(static_cast<bool>(file), Result::invalid_handle);
    if (Allocation* existing = find_import(call, exported.key)) return *existing;

    auto backing = std::make_shared<Backing>(std::move(file));
    Allocation& allocation =
        call.machine.memory.place(Kind::imported, std::move(backing), exported.offset, exported.size);
    allocation.ipc_key = exported.key;
    return call.adopt(allocation);
}

}  // namespace

// The handle is for the whole allocation, wherever in it the address is.
Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
    return enter(needs_context, [&](Call& call) {
        Machine& machine = call.machine;
        require(machine.settings.ipc, Result::not_supported);
        const auto allocation = call.allocation(address);
        require(handle && allocation->kind == Kind::device);
        if (machine.ipc_name == 0) start_serving(machine);
        if (allocation->ipc_key == 0) allocation->ipc_key = random_number();

        struct stat status{};
        if (fstat(allocation->backing->fd(), &status) != 0) fail("examine a memory file");
        Export exported{.owner = machine.ipc_name,
                        .key = allocation->ipc_key,
                        .pid = getpid(),
                        .fd = allocation->backing->fd(),
                        .file_system = status.st_dev,
                        .inode = status.st_ino,
                        .offset = allocation->range.start - allocation->pages().start,
                        .size = allocation->range.size};
        exported.checksum = checksum_of(exported);
        *handle = std::bit_cast<IpcHandle>(exported);
    });
}

Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
    constexpr unsigned enable_peer_access = 1;
    return enter(needs_context, [&](Call& call) {
        const auto exported = std::bit_cast<Export>(handle);
        require(call.machine.settings.ipc, Result::not_supported);
        require(address && flags <= enable_peer_access && exported.checksum == checksum_of(exported));
        require(exported.owner != call.machine.ipc_name, Result::invalid_context);
        Allocation& allocation = import_memory(call, exported);
        ++allocation.ipc_opens;
        *address = allocation.range.start;
        call.machine.report.count(Counter::ipc_opens);
    });
}

Result cuIpcCloseMemHandle(Address address) {
    return enter(needs_context, [&](Call& call) {
        const auto allocation = call.allocation(address);
        require(allocation->kind == Kind::imported && allocation->range.start == address);
        if (--allocation->ipc_opens == 0) call.free(*allocation);
    });
}

}  // namespace gpu_model
