// Pools never free their memory, so they have to tell AddressSanitizer which of it is not in use.
// In any other build these do nothing.
#pragma once

#include <cstddef>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace braid {

inline void poison([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t size) {
#ifdef ASAN_POISON_MEMORY_REGION
    ASAN_POISON_MEMORY_REGION(start, size);
#endif
}

inline void unpoison([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t size) {
#ifdef ASAN_UNPOISON_MEMORY_REGION
    ASAN_UNPOISON_MEMORY_REGION(start, size);
#endif
}

}  // namespace braid
