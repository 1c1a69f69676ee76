#pragma once

#include <map>
#include <optional>
#include <utility>

#include "efa/routes.hpp"

namespace braid::driver::efa {

/// Finds the route that an immediate came on. All 32 bits of an immediate are the program's, so only the
/// completion's Source identifies the writer. A Source names a queue pair, not a connection. So only the
/// first route to a queue pair gets its immediates: a later route could get some that were meant for the
/// first.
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
    /// No entry of `accepted_keys_` can be dropped safely, so new queue pairs are refused at this size.
    static constexpr std::size_t max_remembered = 1 << 14;

    using GidAndNumber = std::pair<decltype(QueuePairAddress::gid), std::uint16_t>;

    std::map<Source, std::uint32_t> owners_;
    std::map<GidAndNumber, std::uint32_t> accepted_keys_;  ///< The latest queue key of each.
    bool has_closed_any_ = false;
};

}  // namespace braid::driver::efa
