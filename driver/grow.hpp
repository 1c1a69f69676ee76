#pragma once

#include <new>

namespace braid {

/// Runs something that grows a standard container, and returns false if memory ran out.
template <class Growth>
bool try_to_grow(Growth&& growth) noexcept {
    try {
        growth();
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

}  // namespace braid
