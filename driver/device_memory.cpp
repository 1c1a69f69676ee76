#include "driver/device_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include <braid/status.hpp>

namespace braid::driver {
namespace {

using cuda::Result;

constexpr int dmabuf_descriptor = 1;        // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
constexpr unsigned long long via_pcie = 1;  // CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE

std::uintptr_t start_of(ConstBytes bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
}

std::uintptr_t end_of(ConstBytes bytes) {
    return start_of(bytes) + bytes.size();
}

std::uintptr_t page_below(std::uintptr_t address) {
    return address / getpagesize() * getpagesize();
}

std::uintptr_t page_above(std::uintptr_t address) {
    return page_below(address + getpagesize() - 1);
}

[[noreturn]] void reject(ConstBytes range, std::string_view problem) {
    throw Error(Status::invalid_argument,
                fmt::format("the memory at {:#x}, of {} bytes, {}", start_of(range), range.size(), problem));
}

// A range may span several allocations that the VMM calls have mapped side by side. Programs also round what
// they register to whole pages, so its first and last page may be partly unallocated.
std::vector<cuda::Allocation> find_allocations(ConstBytes range) {
    constexpr std::uintptr_t alignment = 256;  // Of cuMemAlloc.
    const cuda::Library& cu = cuda::load_library();
    std::vector<cuda::Allocation> found;
    for (std::uintptr_t address = start_of(range); address < end_of(range);) {
        const auto next = cuda::find_allocation(cu, reinterpret_cast<const std::byte*>(address));
        if (next && (found.empty() || next->ordinal == found.front().ordinal)) {
            address = end_of(found.emplace_back(*next).range);
            continue;
        }
        const bool is_rounding =
            page_below(address) == start_of(range) || page_above(address + 1) == end_of(range);
        if (!is_rounding && !found.empty()) reject(range, "runs past the end of its CUDA allocation");
        if (!is_rounding) break;
        address += alignment - address % alignment;
    }
    if (found.empty()) reject(range, "is not CUDA device memory: it is the host's, or was freed");
    return found;
}

}  // namespace

DeviceMemory::DeviceMemory(MemoryKind kind, Bytes range, const std::optional<DmaBuf>& dmabuf, GpuPath path)
    : kind_(kind), range_(range) {
    if (kind == MemoryKind::device && !dmabuf)
        reject(range, "is of another device than CUDA's; give its dmabuf");
    if (dmabuf) take(*dmabuf);
    if (kind == MemoryKind::cuda && !(dmabuf && path == GpuPath::direct)) ask_cuda(path);
    if (path == GpuPath::direct) keep_dmabuf();
}

void DeviceMemory::take(const DmaBuf& dmabuf) {
    Descriptor copy(fcntl(dmabuf.descriptor, F_DUPFD_CLOEXEC, 0));
    if (!copy) {
        reject(range_, fmt::format("cannot keep the descriptor {} of its dmabuf: {}", dmabuf.descriptor,
                                   std::strerror(errno)));
    }
    const std::uintptr_t start = start_of(range_) - dmabuf.offset;
    if (start != page_below(start)) reject(range_, "lies at another offset in its page than in its dmabuf's");
    kept_ = {std::move(copy), start};
}

void DeviceMemory::ask_cuda(GpuPath path) {
    const std::vector<cuda::Allocation> allocations = find_allocations(range_);
    const auto share = [&](const cuda::Allocation& one) {
        return std::min(end_of(one.range), end_of(range_)) - std::max(start_of(one.range), start_of(range_));
    };
    allocation_ = std::ranges::max(allocations, {}, share);
    for (const cuda::Allocation& allocation : allocations) buffer_ids_.push_back(allocation.id);
    context_ = std::make_shared<const cuda::Context>(allocation_.context, allocation_.ordinal);
    if (path == GpuPath::direct || !suits_nics()) return;

    const cuda::Context::Scope scope(*context_);
    cuda::check(scope.result(), "cuCtxPushCurrent");
    for (const cuda::Allocation& allocation : allocations)
        cuda::check(cuda::order_with_copies(allocation), "setting SYNC_MEMOPS");
}

// A dmabuf is exported for each registration, because a descriptor for each region would use them up.
DeviceMemory::Exported DeviceMemory::export_dmabuf(Mapping mapping) const noexcept {
    if (kept_) {
        const Descriptor& kept = mapping == Mapping::pcie && kept_for_pcie_ ? kept_for_pcie_ : kept_->dmabuf;
        return {Descriptor(fcntl(kept.get(), F_DUPFD_CLOEXEC, 0)), kept_->start, kept_->problem};
    }
    // Older drivers refuse the PCIe mapping, and so do hosts on which it is the usual one.
    Exported exported = ask_for_dmabuf(mapping);
    if (!exported.dmabuf && mapping == Mapping::pcie) exported = ask_for_dmabuf(Mapping::usual);
    return exported;
}

DeviceMemory::Exported DeviceMemory::ask_for_dmabuf(Mapping mapping) const noexcept {
    const std::uintptr_t start = page_below(start_of(range_));
    const std::size_t size = page_above(end_of(range_)) - start;
    const cuda::Context::Scope scope(*context_);
    int dmabuf = -1;
    const Result result =
        scope ? cuda::library().MemGetHandleForAddressRange(&dmabuf, start, size, dmabuf_descriptor,
                                                            mapping == Mapping::pcie ? via_pcie : 0)
              : scope.result();
    if (result != Result::success) return {.problem = cuda::name_of(result)};
    return {Descriptor(dmabuf), start};
}

void DeviceMemory::keep_dmabuf() noexcept {
    if (kept_) return;
    kept_ = ask_for_dmabuf(Mapping::usual);
    kept_for_pcie_ = ask_for_dmabuf(Mapping::pcie).dmabuf;
}

bool DeviceMemory::agrees_with(const DeviceMemory& other) const {
    if (kind_ != other.kind_ || kind_ == MemoryKind::cuda) return kind_ == other.kind_;
    const auto identity = [](const Exported& exported) {
        struct stat file{};
        fstat(exported.dmabuf.get(), &file);
        return std::tuple(file.st_dev, file.st_ino, exported.start);
    };
    return identity(*kept_) == identity(*other.kept_);
}

std::optional<cuda::IpcHandle> DeviceMemory::ipc_handle(ConstBytes bytes) noexcept {
    const Bytes whole = allocation_.range;
    if (!allocation_.has_ipc || start_of(bytes) < start_of(whole) || end_of(bytes) > end_of(whole))
        return std::nullopt;
    if (ipc_handle_) return ipc_handle_;
    const cuda::Context::Scope scope(*context_);
    cuda::IpcHandle handle{};
    if (scope && cuda::library().IpcGetMemHandle(&handle, start_of(allocation_.range)) == Result::success)
        ipc_handle_ = handle;
    return ipc_handle_;
}

void require_host_memory(ConstBytes range) {
    const cuda::Library* cu = range.empty() ? nullptr : cuda::library_if_loaded();
    const auto allocation = cu != nullptr ? cuda::find_allocation(*cu, range.data()) : std::nullopt;
    if (allocation && !allocation->is_managed)
        reject(range, "is CUDA device memory, but is given as the host's; give its kind");
}

}  // namespace braid::driver
