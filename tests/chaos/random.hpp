// Random choices from a seed.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>

namespace braid::test::chaos {

class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}

    std::uint64_t below(std::uint64_t bound) { return engine_() % bound; }
    bool one_in(std::uint64_t count) { return below(count) == 0; }
    std::chrono::microseconds up_to(std::chrono::microseconds most) {
        return std::chrono::microseconds(below(most.count()));
    }
    std::mt19937_64& engine() { return engine_; }

private:
    std::mt19937_64 engine_;
};

}  // namespace braid::test::chaos
