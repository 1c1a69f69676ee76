#include "driver/device_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstring>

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
    const cuda::Library& cu = cuda::library();
    const std::optional<cuda::Allocation> first = cuda::find_allocation(cu, range_.data());
    if (!first) reject(range_, "is not CUDA device memory: it is the host's, or was freed");
    allocation_ = *first;

    // The VMM calls join allocations, and programs round what they register to whole pages.
    for (Bytes known = first->range; page_above(end_of(known)) < end_of(range_);) {
        const auto next = cuda::find_allocation(cu, known.data() + known.size());
        if (!next || next->ordinal != first->ordinal)
            reject(range_, "runs past the end of its CUDA allocation");
        known = next->range;
    }

    context_ = std::make_shared<const cuda::Context>(first->context, first->ordinal);
    if (path == GpuPath::direct || !suits_nics()) return;
    const cuda::Context::Scope scope(*context_);
    cuda::check(scope ? cuda::order_with_copies(*first) : scope.result(), "setting SYNC_MEMOPS");
}

// A dmabuf is exported for each registration, because a descriptor for each region would use them up.
DeviceMemory::Exported DeviceMemory::export_dmabuf() const noexcept {
    if (kept_) return {Descriptor(fcntl(kept_->dmabuf.get(), F_DUPFD_CLOEXEC, 0)), kept_->start};
    const cuda::Context::Scope scope(*context_);
    if (!scope) return {};
    const std::uintptr_t start = page_below(start_of(range_));
    const std::size_t size = page_above(end_of(range_)) - start;
    // Older drivers, and hosts whose GPUs and NICs share no PCIe switch, refuse the flag.
    for (const unsigned long long flags : {via_pcie, 0ULL}) {
        int dmabuf = -1;
        const Result result =
            cuda::library().MemGetHandleForAddressRange(&dmabuf, start, size, dmabuf_descriptor, flags);
        if (result == Result::success) return {Descriptor(dmabuf), start};
    }
    return {};
}

void DeviceMemory::keep_dmabuf() noexcept {
    if (!kept_) kept_ = export_dmabuf();
}

std::optional<cuda::IpcHandle> DeviceMemory::ipc_handle(ConstBytes bytes) noexcept {
    if (!allocation_.has_ipc || end_of(bytes) > end_of(allocation_.range)) return std::nullopt;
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
