// From an errno of libibverbs to a cause and a remedy.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>

#include <braid/log.hpp>

namespace braid::verbs {

/// "DEVICE: cannot ACTION: cause; remedy". A low memlock limit is named where it may be the cause.
std::string explain(std::string_view device, std::string_view action, int error);

/// Logs explain(), unless there is no memory for it.
void log_failure(LogLevel level, std::string_view device, std::string_view action, int error) noexcept;

/// Throws Error with explain().
[[noreturn]] void fail(std::string_view device, std::string_view action, int error);

/// For calls that return null and set errno.
template <class Object>
Object* require(Object* made, std::string_view device, std::string_view action) {
    if (made == nullptr) fail(device, action, errno);
    return made;
}

/// For calls that return an errno, or -1 and set it.
inline void check(int result, std::string_view device, std::string_view action) {
    if (result != 0) fail(device, action, result > 0 ? result : errno);
}

}  // namespace braid::verbs
