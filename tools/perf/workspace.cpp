#include "tools/perf/workspace.hpp"

#include <memory>

namespace braid::tools::perf {

Bytes Workspace::reserve(Channel& channel, std::size_t size) {
    if (channel.memory_kind() == MemoryKind::host) return reserve_on_host(size);
    if (!gpu_ || gpu_->bytes().size() < size) {
        region_.reset();
        gpu_.emplace(size);
        region_ = channel.register_cuda(gpu_->bytes());
    }
    return gpu_->bytes().first(size);
}

Bytes Workspace::reserve_on_host(std::size_t size) {
    constexpr std::size_t page = 4096;
    if (host_.size() < size + page) host_.resize(size + page);
    void* first = host_.data();
    std::size_t room = host_.size();
    return {static_cast<std::byte*>(std::align(page, size, first, room)), size};
}

void Workspace::fill_on_gpu(Bytes message, const Pattern& pattern) {
    const Bytes copy = reserve_on_host(message.size());
    pattern.fill(copy);
    cuda::copy_to_gpu(message, copy);
}

ConstBytes Workspace::fetch(ConstBytes message) {
    const Bytes copy = reserve_on_host(message.size());
    cuda::copy_to_host(copy, message);
    return copy;
}

}  // namespace braid::tools::perf
