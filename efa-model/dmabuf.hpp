// The model takes any memfd as a dmabuf. If its open file description holds a read lock (F_OFD_SETLK), the
// dmabuf is only the locked range: that is how the stand-in for CUDA exports a part of an allocation.
#pragma once

#include <cstdint>

namespace efa_model {

/// A range of a file.
struct Extent {
    std::uint64_t start;
    std::uint64_t size;
};

/// Refuses as the kernel's dma_buf_get() does: EBADF for no file, and EINVAL for one of another kind.
Extent extent_of_dmabuf(int fd);

}  // namespace efa_model
