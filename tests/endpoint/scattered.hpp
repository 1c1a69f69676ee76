#pragma once

#include <algorithm>
#include <random>

#include <braid/types.hpp>

#include "tests/support/pattern.hpp"

namespace braid::test {

/// A buffer in max_parts pieces, cut at random places. One piece is always empty.
class Scattered {
public:
    Scattered(std::size_t size, std::uint64_t seed) {
        std::minstd_rand random(seed + 1);
        std::vector<std::size_t> cuts{0, size};
        while (cuts.size() < max_parts) cuts.push_back(random() % (size + 1));
        cuts.push_back(cuts[random() % cuts.size()]);
        std::ranges::sort(cuts);
        for (std::size_t i = 1; i < cuts.size(); ++i) pieces_.emplace_back(cuts[i] - cuts[i - 1]);
    }

    std::vector<ConstBytes> sources() const { return {pieces_.begin(), pieces_.end()}; }
    std::vector<Bytes> sinks() { return {pieces_.begin(), pieces_.end()}; }

    void fill(std::uint64_t seed) {
        std::size_t start = 0;
        for (Buffer& piece : pieces_) {
            fill_pattern(piece, seed, start);
            start += piece.size();
        }
    }

    testing::AssertionResult holds(std::uint64_t seed) const {
        Buffer whole;
        for (const Buffer& piece : pieces_) whole.insert(whole.end(), piece.begin(), piece.end());
        return has_pattern(whole, seed);
    }

private:
    std::vector<Buffer> pieces_;
};

}  // namespace braid::test
