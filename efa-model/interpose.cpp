// The C library's functions through which libibverbs and libefa reach the kernel. Whatever is not about an
// EFA device passes straight on. Each has its symbol as a label, to stay clear of the headers' own renaming.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "efa-model/machine.hpp"

#pragma GCC visibility push(default)
extern "C" {
char* model_getenv(const char* name) __asm__("getenv");
int model_socket(int family, int type, int protocol) __asm__("socket");
int model_access(const char* path, int mode) __asm__("access");
int model_stat(const char* path, struct stat* status) __asm__("stat");
int model_xstat(int version, const char* path, struct stat* status) __asm__("__xstat");
int model_open(const char* path, int flags, ...) __asm__("open");
FILE* model_fopen(const char* path, const char* mode) __asm__("fopen");
int model_close(int fd) __asm__("close");
int model_ioctl(int fd, unsigned long request, ...) __asm__("ioctl");
[[gnu::noinline]] void* model_mmap(void* hint, size_t length, int protection, int flags, int fd, off_t key);
decltype(model_mmap) model_linked_mmap;

// On a 64-bit system these are second names for the same functions.
[[gnu::alias("stat")]] decltype(model_stat) model_stat64 __asm__("stat64");
[[gnu::alias("__xstat")]] decltype(model_xstat) model_xstat64 __asm__("__xstat64");
[[gnu::alias("open")]] decltype(model_open) model_open64 __asm__("open64");
[[gnu::alias("fopen")]] decltype(model_fopen) model_fopen64 __asm__("fopen64");
[[gnu::alias("model_linked_mmap")]] decltype(model_mmap) model_mmap64 __asm__("mmap64");
}
#pragma GCC visibility pop

// Open MPI looks mmap up with dlsym, and overwrites its code with a bare system call. So mmap has two
// entries: dlsym finds the default version, and libefa is linked to the C library's.
__asm__(".symver model_mmap, mmap@@EFA_MODEL");
__asm__(".symver model_linked_mmap, mmap@GLIBC_2.2.5");  // x86-64
__asm__(".symver model_linked_mmap, mmap@GLIBC_2.17");   // AArch64

namespace {

using efa_model::Machine;

/// The definition that `own` hides. No static guard or lock: these run in signal handlers and after fork.
template <auto& own>
auto next(const char* name) {
    static std::atomic<void*> found;
    void* function = found.load(std::memory_order_relaxed);
    if (!function) found.store(function = dlsym(RTLD_NEXT, name), std::memory_order_relaxed);
    return reinterpret_cast<decltype(&own)>(function);
}

/// For each descriptor of a device, the process that opened it. In a child of fork it is just /dev/null.
std::array<std::atomic<int>, 1 << 16> opener;

bool is_device(int fd) {
    if (fd < 0 || fd >= static_cast<int>(opener.size())) return false;
    const int pid = opener[fd].load(std::memory_order_relaxed);
    return pid != 0 && pid == getpid();
}

/// Runs a part of the model as a system call would: failure is a value and errno.
template <class Result, class Call>
Result as_system_call(Result failure, Call call) {
    try {
        return call();
    } catch (const efa_model::Refusal& refusal) {
        errno = refusal.error;
    } catch (const std::exception& error) {
        efa_model::complain(error.what());
        errno = ENODEV;
    }
    return failure;
}

std::optional<std::uint32_t> device_at(const char* path) {
    constexpr std::string_view prefix = "/dev/infiniband/uverbs";
    const std::string_view text = path ? path : "";
    std::uint32_t device = 0;
    if (!text.starts_with(prefix)) return std::nullopt;
    if (std::from_chars(text.begin() + prefix.size(), text.end(), device).ptr != text.end())
        return std::nullopt;
    return device;
}

/// /dev/null for a device node of the model, and a path that names nothing for any other device node.
const char* stand_in(const char* path) {
    const auto device = device_at(path);
    if (!device) return path;
    return as_system_call(false, [&] { return Machine::has_node(*device); }) ? "/dev/null" : "";
}

int attach(int fd, std::uint32_t device) {
    const int result = as_system_call(-1, [&] {
        efa_model::require(fd < static_cast<int>(opener.size()), EMFILE);
        Machine::get().open(fd, device);
        opener[fd] = getpid();
        return fd;
    });
    if (result < 0) close(fd);
    return result;
}

bool maps_device(int flags, int fd) {
    return (flags & MAP_ANONYMOUS) == 0 && is_device(fd);
}

void* map_device(size_t length, int protection, int fd, off_t key) {
    return as_system_call(MAP_FAILED, [&] { return Machine::get().mmap(fd, key, length, protection); });
}

char* real_variable(const char* name) {
    return next<model_getenv>("getenv")(name);
}

bool has_own_hwloc_source() {
    constexpr const char* sources[] = {"HWLOC_FSROOT", "HWLOC_XMLFILE", "HWLOC_SYNTHETIC",
                                       "HWLOC_CPUID_PATH"};
    return std::ranges::any_of(sources, real_variable);
}

/// The model's value for a variable. Null if it has none.
const char* own_variable(std::string_view name) {
    // libibverbs asks for this when it first lists devices, and then reads the tree in place of /sys.
    if (name == "SYSFS_PATH") return as_system_call("/dev/null", [] { return Machine::get().sysfs_root(); });
    if (!name.starts_with("HWLOC_") || has_own_hwloc_source()) return nullptr;
    if (name == "HWLOC_FSROOT") return as_system_call("/", [] { return Machine::get().hwloc_root(); });
    // Under another root, hwloc would otherwise refuse to bind threads.
    return name == "HWLOC_THISSYSTEM" && !real_variable("HWLOC_THISSYSTEM") ? "1" : nullptr;
}

[[gnu::destructor]] void leave_no_files() {
    Machine* machine = Machine::existing();
    if (!machine) return;
    machine->leave_fabrics();
    efa_model::Fabric::sweep();
}

}  // namespace

char* model_getenv(const char* name) {
    const char* own = own_variable(name);
    return own ? const_cast<char*>(own) : real_variable(name);
}

// libibverbs reads sysfs only if it cannot ask the kernel by netlink.
int model_socket(int family, int type, int protocol) {
    if (family != AF_NETLINK || protocol != NETLINK_RDMA)
        return next<model_socket>("socket")(family, type, protocol);
    errno = EPROTONOSUPPORT;
    return -1;
}

int model_access(const char* path, int mode) {
    return next<model_access>("access")(stand_in(path), mode);
}

// By fstatat, because each C library has only one of the two to pass on to.
int model_stat(const char* path, struct stat* status) {
    return fstatat(AT_FDCWD, stand_in(path), status, 0);
}

int model_xstat(int, const char* path, struct stat* status) {
    return model_stat(path, status);
}

int model_open(const char* path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);

    const int fd = next<model_open>("open")(stand_in(path), flags, mode);
    const auto device = fd >= 0 ? device_at(path) : std::nullopt;
    return device ? attach(fd, *device) : fd;
}

// aws-ofi-nccl reads the link speeds of the devices that hwloc shows it from /sys itself.
FILE* model_fopen(const char* path, const char* mode) {
    const auto real = next<model_fopen>("fopen");
    if (!path || !std::string_view(path).starts_with("/sys/bus/pci/devices/")) return real(path, mode);
    return as_system_call<FILE*>(nullptr, [&] {
        const bool has_gpus = efa_model::Settings::from_environment().gpus > 0;
        const std::string root = has_gpus && !has_own_hwloc_source() ? Machine::get().hwloc_root() : "";
        return real((root + path).c_str(), mode);
    });
}

int model_close(int fd) {
    if (is_device(fd)) {
        opener[fd] = 0;
        Machine::get().close(fd);
    }
    return next<model_close>("close")(fd);
}

int model_ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);

    if (request != RDMA_VERBS_IOCTL || !is_device(fd))
        return next<model_ioctl>("ioctl")(fd, request, argument);
    return as_system_call(-1, [&] {
        Machine::get().ioctl(fd, *static_cast<ib_uverbs_ioctl_hdr*>(argument));
        return 0;
    });
}

void* model_mmap(void* hint, size_t length, int protection, int flags, int fd, off_t key) {
    if (maps_device(flags, fd)) return map_device(length, protection, fd, key);
    return next<model_mmap>("mmap")(hint, length, protection, flags, fd, key);
}

// Other mappings take the other entry, so that whoever has overwritten it sees them.
void* model_linked_mmap(void* hint, size_t length, int protection, int flags, int fd, off_t key) {
    if (maps_device(flags, fd)) return map_device(length, protection, fd, key);
    return model_mmap(hint, length, protection, flags, fd, key);
}
