#pragma once

#include "gpu-model/engine.hpp"
#include "gpu-model/report.hpp"
#include "gpu-model/settings.hpp"

namespace gpu_model {

struct Gpu {
    unsigned pci_domain = 0;
    unsigned pci_bus = 0;
    unsigned pci_device = 0;
    /// The handle stays the same when the primary context is reset.
    Handle primary = 0;
    std::uint32_t primary_users = 0;
};

struct Context {
    int device;
    unsigned flags;
    std::uint64_t id;
    Handle default_stream;
    /// The last work of streams that were destroyed before it was done.
    std::vector<std::shared_ptr<Work>> orphans;
};

struct Stream {
    Handle context;
    /// Unless it is non-blocking, it is ordered with its context's default stream.
    bool is_blocking;
    std::shared_ptr<Work> last;
};

struct Event {
    Handle context;
    /// Null until it is recorded.
    std::shared_ptr<Work> point;
};

/// What cuMemCreate made.
struct Physical {
    std::shared_ptr<Backing> backing;
    AllocationProperties properties;
    /// Those that the program holds. A mapping keeps it too.
    std::uint32_t references;
};

/// One process's driver. It is never destroyed, since programs call it until the very end. A child of fork
/// gets a new one.
struct Machine {
    static Machine& get();

    /// No handle is used twice, so one that was destroyed is always caught.
    Handle new_handle() { return last_handle += 0x100; }

    Report report;
    std::atomic<bool> forbids_calls = false;
    std::atomic<bool> forbids_braid = false;
    /// The parent's, if this is a child of fork. It also lets leak checkers reach that.
    const Machine* inherited = nullptr;

    /// Guards all that follows.
    std::mutex mutex;
    bool is_initialized = false;
    Settings settings;
    std::vector<Gpu> gpus;
    Handle last_handle = 0x1000;
    std::map<Handle, Context> contexts;
    std::map<Handle, Stream> streams;
    std::map<Handle, Event> events;
    std::map<Handle, Physical> physicals;
    AddressSpace memory;
    Engine engine{mutex};
    /// Names this process in IPC handles, and its socket. 0 until the first export.
    std::uint64_t ipc_name = 0;
    File ipc_socket;
};

/// A thread's contexts. It has no destructor, so that exit handlers can still use it.
struct ContextStack {
    static ContextStack& of_this_thread();
    Handle top() const { return depth > 0 ? handles[depth - 1] : 0; }

    std::array<Handle, 64> handles;
    std::size_t depth;
};

}  // namespace gpu_model
