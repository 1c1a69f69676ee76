#pragma once

#include <chrono>
#include <cstdint>

namespace efa_model {

/// The seeded random numbers that decide every fault (SplitMix64).
class Chance {
public:
    Chance(std::uint64_t seed, std::uint64_t stream) : state_(seed) { state_ = next() ^ stream; }

    bool happens(std::uint64_t per_thousand) { return per_thousand > 0 && next() % 1000 < per_thousand; }

    /// Long enough for later packets, and for a reply, to get ahead.
    std::chrono::microseconds delay() { return std::chrono::microseconds(1 + next() % 500); }

private:
    std::uint64_t next() {
        std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
        mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
        mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
        return mixed ^ mixed >> 31;
    }

    std::uint64_t state_;
};

}  // namespace efa_model
