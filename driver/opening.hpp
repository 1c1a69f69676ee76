// Opening the chosen devices, and going on without those that Braid chose and that do not open.
#pragma once

#include "driver/selection.hpp"

namespace braid::driver {

/// If the device does not open, this tries the spares, which are names of the same kind. Throws Error.
std::unique_ptr<Link> open_or_replace(const Driver& driver, const DeviceSpec& spec,
                                      std::span<const std::string> spares, const LinkRequest& request);

/// Calls `open` for each choice. If that throws Error for an optional one, and another of its group opens,
/// the error is only logged.
void open_each(std::span<const LinkChoice> choices, const std::function<void(const LinkChoice&)>& open);

/// Null if shm is not chosen. If it does not open and there is a link, the error is only logged, and the
/// result is null too. Throws Error.
std::unique_ptr<LocalTransport> open_local(const Selection& selection, std::uint64_t id);

}  // namespace braid::driver
