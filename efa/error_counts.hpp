#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "driver/grow.hpp"
#include "driver/log.hpp"
#include "efa/vendor_status.hpp"
#include "verbs/context.hpp"

namespace braid::driver::efa {

/// Counts a link's failed completions by status, and logs the first of each with its cause and remedy.
class ErrorCounts {
public:
    /// `peer` is the destination of the request, or null for a receive.
    [[gnu::cold]] void count(const std::string& device, VendorStatus status, const ibv_gid* peer) {
        const auto number = static_cast<std::uint8_t>(status);
        if (counts_[number]++ != 0) return;
        const Diagnosis diagnosis = diagnose(status);
        try_to_grow([&] {
            logf(diagnosis.level, "{}: status {} on {}: {}; {}", device, number,
                 peer != nullptr ? "a request to " + verbs::to_string(*peer) : "a receive", diagnosis.cause,
                 diagnosis.remedy);
        });
    }

    void add_counters(std::map<std::string, std::uint64_t>& counters) const {
        for (std::size_t status = 0; status < counts_.size(); ++status) {
            if (counts_[status] == 0) continue;
            counters[std::string(diagnose(static_cast<VendorStatus>(status)).counter)] += counts_[status];
        }
    }

private:
    std::array<std::uint64_t, 256> counts_{};  ///< By VendorStatus.
};

}  // namespace braid::driver::efa
