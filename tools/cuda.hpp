// Allocating and copying CUDA memory, which libbraid leaves to the program. The driver is loaded at run time.
#pragma once

#include <braid/types.hpp>

namespace braid::tools::cuda {

/// Makes the context of the first visible GPU current on this thread. A child that is forked afterwards
/// cannot use CUDA. Throws, naming what is missing.
void open();

/// The CPU must not touch its bytes.
class Memory {
public:
    /// It calls open(). Throws.
    explicit Memory(std::size_t size);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory();

    Bytes bytes() const { return bytes_; }

private:
    Bytes bytes_;
};

/// Both copy all of `from`, and return when it is in place. They throw.
void copy_to_gpu(Bytes to, ConstBytes from);
void copy_to_host(Bytes to, ConstBytes from);

}  // namespace braid::tools::cuda
