#pragma once

#include <sys/types.h>

#include <string>

#include "driver/descriptor.hpp"

namespace braid::inspect {

/// What a symbolic link names. Empty, with errno set, if it cannot be read.
std::string target_of(const std::string& link);

/// A descriptor of another process, and the file that its link in /proc named.
///
/// The process may have given the number to another file since, or have named a device or a file of root's
/// like one of Braid's. Such a file must not even be opened, so these give no descriptor for it.
struct ForeignDescriptor {
    std::string link;
    std::string target;

    /// For reading, if it is a memfd of that user.
    Descriptor open_memory(uid_t owner) const;
    /// For writing without a wait, if it is a pipe of that user.
    Descriptor open_pipe(uid_t owner) const;
};

}  // namespace braid::inspect
