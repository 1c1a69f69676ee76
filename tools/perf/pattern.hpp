// The data check. Each word of a message depends on its place and on the message's number, so a byte that is
// stale, moved or from another message shows.
#pragma once

#include <cstdint>
#include <cstring>

#include <braid/types.hpp>

namespace braid::tools::perf {

enum class Check : std::uint32_t {
    ends,  ///< The first and last word: cheap enough for a timed loop.
    all,
    /// Each buffer is filled before the round and checked after it, since a copy to or from a GPU takes
    /// longer than a message. Round does this; a Pattern is for one of the others.
    untimed,
};

/// A different word for each number, with all of its bits in use.
constexpr std::uint64_t scatter(std::uint64_t number) {
    return (number + 1) * 0x9e3779b97f4a7c15;
}

class Pattern {
public:
    Pattern(std::uint64_t number, Check check) : seed_(scatter(number)), check_(check) {}

    void fill(Bytes message) const {
        visit(message.size(), [&](std::size_t offset, std::uint64_t word, std::size_t length) {
            std::memcpy(&message[offset], &word, length);
        });
    }

    bool is_in(ConstBytes message) const {
        bool intact = true;
        visit(message.size(), [&](std::size_t offset, std::uint64_t word, std::size_t length) {
            intact &= std::memcmp(&message[offset], &word, length) == 0;
        });
        return intact;
    }

private:
    template <class Visitor>
    void visit(std::size_t size, Visitor visitor) const {
        constexpr std::size_t word = sizeof seed_;
        const std::size_t whole = size - size % word;
        const std::size_t stride = check_ == Check::all || whole <= word ? word : whole - word;
        for (std::size_t offset = 0; offset < whole; offset += stride) visitor(offset, word_at(offset), word);
        if (whole < size) visitor(whole, word_at(whole), size - whole);
    }

    std::uint64_t word_at(std::size_t offset) const { return seed_ + offset / 8 * 0xbf58476d1ce4e5b9; }

    std::uint64_t seed_;
    Check check_;
};

}  // namespace braid::tools::perf
