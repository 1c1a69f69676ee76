#include "datapath/api/settings.hpp"
#include "datapath/progress/prober.hpp"

namespace braid {

unsigned protocol_version() noexcept {
    return wire::protocol_version;
}

Prober::Prober(const Address& peer, const Settings& settings) {
    check_environment();
    if (!driver::unpack(peer).is_valid()) throw Error(Status::invalid_argument, "the address names nobody");
    state_ = std::make_unique<progress::Prober>(progress::system_platform(settings), driver::unpack(peer),
                                                settings.job_key);
}

Prober::Prober(Prober&&) noexcept = default;
Prober& Prober::operator=(Prober&&) noexcept = default;
Prober::~Prober() = default;

std::vector<ProbeRail> Prober::rails() const {
    return state_ != nullptr ? state_->rails() : std::vector<ProbeRail>{};
}

Status Prober::send(const Probe& probe) {
    return state_ != nullptr ? state_->send(probe) : Status::closed;
}

std::optional<ProbeAnswer> Prober::receive(TimeLimit timeout) {
    return state_ != nullptr ? state_->receive(timeout) : std::nullopt;
}

std::vector<LinkStatistics> Prober::statistics() const {
    return state_ != nullptr ? state_->statistics() : std::vector<LinkStatistics>{};
}

}  // namespace braid
