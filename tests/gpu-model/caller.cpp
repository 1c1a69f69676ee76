// Built as libbraid-caller.so, so that the stand-in takes its calls for Braid's.
#include <cstdint>

extern "C" int call_from_here(int (*function)(std::uint64_t), std::uint64_t argument) {
    // A tail call would return straight to the test.
    const volatile int result = function(argument);
    return result;
}
