// What a handle acts on once it has been moved from: objects of a domain that no call can enter, like a
// forked child's copy. So the calls need no checks of their own.
#pragma once

#include <memory>

#include <braid/status.hpp>

namespace braid::progress {

template <>
[[gnu::cold]] Domain& inert() noexcept;
template <>
[[gnu::cold]] Table& inert() noexcept;
template <>
[[gnu::cold]] Waitable& inert() noexcept;
template <>
[[gnu::cold]] Counter& inert() noexcept;
template <>
[[gnu::cold]] SharedQueue& inert() noexcept;
template <>
[[gnu::cold]] Endpoint& inert() noexcept;

[[noreturn]] void throw_moved_from();

/// For set-up calls. Throws Error if the handle has been moved from.
template <class Pointer>
Pointer& required(Pointer& state) {
    if (state == nullptr) throw_moved_from();
    return state;
}

}  // namespace braid::progress
