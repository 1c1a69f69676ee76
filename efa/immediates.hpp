#pragma once

#include <map>
#include <optional>
#include <utility>

#include "efa/routes.hpp"

namespace braid::driver::efa {

/// Whose write an immediate belongs to. Its 32 bits are all the program's, so the completion's source has to
/// tell. That names a queue pair and not a connection, so only one route ever gets a queue pair's immediates:
/// a later one would be given those that were meant for the first.
class ImmediateSources {
public:
    /// False if the route's immediates could be mistaken for another's. `is_caught_up` says that every
    /// completion from before the route was made has been read.
    bool accept(Routes::Entry& route, bool is_caught_up) noexcept;
    /// For a route that was accepted.
    void close(const Routes::Entry& route) noexcept;

    /// Empty if no open route takes immediates from there.
    std::optional<std::uint32_t> owner_of(Source source) const noexcept;

private:
    /// Beyond so many queue pairs, new ones are refused: none can be forgotten safely.
    static constexpr std::size_t max_remembered = 1 << 14;

    using GidAndNumber = std::pair<decltype(QueuePairAddress::gid), std::uint16_t>;

    std::map<Source, std::uint32_t> owners_;
    std::map<GidAndNumber, std::uint32_t> accepted_keys_;  ///< The latest queue key of each.
    bool has_closed_any_ = false;
};

}  // namespace braid::driver::efa
