// What the dynamic loader has put in this process so far.
#pragma once

#include <string_view>

namespace braid::ofi {

/// The path of a library whose file's name starts so, or null.
const char* find_library(std::string_view prefix);

inline bool has_library(std::string_view prefix) {
    return find_library(prefix) != nullptr;
}

/// Whether the program, or a library other than MPI's own, has a dynamic symbol with this text in its name.
bool refers_to(std::string_view symbol);

/// Whether the constants of the program itself have this text in them.
bool program_has_text(std::string_view text);

}  // namespace braid::ofi
