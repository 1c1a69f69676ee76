#pragma once

#include "datapath/base/keyed_queues.hpp"

namespace braid::message {

struct Peer;

struct MatchKey {
    std::uint64_t tag = 0;
    const Peer* source = nullptr;  ///< Null for anyone.

    std::uint64_t hash() const { return spread(tag + reinterpret_cast<std::uintptr_t>(source) * 0x10001); }
    bool operator==(const MatchKey&) const = default;
};

/// What a receive wants.
struct Pattern : MatchKey {
    std::uint64_t ignore = 0;

    bool matches(std::uint64_t other_tag, const Peer* from) const {
        return ((tag ^ other_tag) & ~ignore) == 0 && (source == nullptr || source == from);
    }

    std::uint64_t hash() const { return spread(MatchKey::hash() + ignore); }
    bool operator==(const Pattern&) const = default;
};

/// Putting an item into the hash tables and taking it out costs about as much as skipping it in this many
/// linear searches.
inline constexpr std::uint8_t passes_before_indexing = 8;

}  // namespace braid::message
