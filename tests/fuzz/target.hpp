// What a fuzz target is, and how it reads its input.
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <source_location>
#include <string>
#include <vector>

#include <braid/types.hpp>

namespace braid::fuzz {

using Buffer = std::vector<std::byte>;

/// Aborts unless it holds, which makes libFuzzer keep the input.
void require(bool holds, const char* claim, std::source_location where = std::source_location::current());

/// Any bytes are a valid input: past their end, all values are zero.
class Input {
public:
    explicit Input(ConstBytes bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    ConstBytes take(std::size_t most) {
        const ConstBytes taken = rest_.first(std::min(most, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    ConstBytes rest() { return take(rest_.size()); }
    std::string_view text() {
        const ConstBytes bytes = rest();
        return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }

    template <class Value>
    Value get() {
        Value value{};
        const ConstBytes bytes = take(sizeof value);
        if (!bytes.empty()) std::memcpy(&value, bytes.data(), bytes.size());
        return value;
    }

    // These take one byte each.
    std::uint8_t byte() { return get<std::uint8_t>(); }
    bool flag() { return byte() % 2 != 0; }
    std::size_t below(std::size_t bound) { return byte() % bound; }
    template <class Choices>
    auto& one_of(Choices& choices) {
        return choices[below(choices.size())];
    }
    /// Of an enumeration that ends with `count`.
    template <class Enum>
    Enum choose() {
        return static_cast<Enum>(below(static_cast<std::size_t>(Enum::count)));
    }

    /// Mostly within 100 of the value that the code expects, where its checks lie. Now and then anything.
    std::uint64_t near(std::uint64_t expected) {
        const auto distance = get<std::int8_t>();
        return distance > 100 ? get<std::uint64_t>() : expected + distance;
    }

    /// Overwrites a few of the bytes, and may then cut them short or add to them.
    void damage(Buffer& bytes);

private:
    ConstBytes rest_;
};

inline void extend(std::string& seed, const std::string& more) {
    seed += more;
}

template <class Value>
void extend(std::string& seed, Value value) {
    seed += static_cast<char>(value);
}

/// Joins shorter seeds, and small numbers, flags and enumerators of one byte each.
template <class... Parts>
std::string seed_of(const Parts&... parts) {
    std::string seed;
    (extend(seed, parts), ...);
    return seed;
}

struct Target {
    const char* name;
    void (*run)(Input& input);
    std::vector<std::string> (*seeds)();
};

extern const Target addresses_target;
extern const Target devices_target;
extern const Target frames_target;
extern const Target packets_target;
extern const Target probes_target;
extern const Target settings_target;
extern const Target shm_target;
extern const Target statistics_target;

}  // namespace braid::fuzz
