// Packet capture is a link around another link. Without it there is no wrapper, and so no cost.
#pragma once

#include <string>

#include "driver/selection.hpp"

namespace braid::driver::capture {

/// The absolute path that BRAID_CAPTURE names, which a later chdir leaves alone; empty for no capture.
/// Throws Error unless it is a directory that the process may write to.
std::string resolve_directory(const std::string& setting);

/// Makes an endpoint's network links write what they carry to one new file there. The endpoint then shares
/// no link with others. The first link to open creates the file, and throws Error if it cannot.
void wrap(Selection& selection, const std::string& directory, std::uint64_t incarnation);

}  // namespace braid::driver::capture
