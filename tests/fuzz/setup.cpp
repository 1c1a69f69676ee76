#include "tests/fuzz/setup.hpp"

#include <array>

#include "driver/address.hpp"

namespace braid::fuzz {
namespace {

using enum driver::Reliability;

const std::array<std::vector<driver::Reliability>, Setup::layout_count> layouts = {
    {{lossy}, {reliable}, {lossy, lossy}, {lossy, reliable}, {reliable, reliable}}};

}  // namespace

Setup::Setup(Input& input) : links_(input.one_of(layouts)), bits_(input.byte()) {}

std::vector<LinkState> Setup::link_states(std::uint8_t host) const {
    std::vector<LinkState> all;
    for (const driver::Reliability reliability : links_) {
        const auto family = reliability == lossy ? driver::Family::ip : driver::Family::efa;
        const bool has_gso = has(gso) && reliability == lossy;
        const auto rail = static_cast<std::uint8_t>(all.size());
        all.push_back({.traits = {.device = "mock",
                                  .locator = {family, {4, 0, 0x1d, 0x2f, 10, 0, rail, host}},
                                  .reliability = reliability,
                                  .mtu = has(small_mtu) ? driver::min_mtu : 8192,
                                  .paths = reliability == lossy ? 4U : 1U,
                                  .path_burst = has_gso ? 60'000U : 0U,
                                  .has_gso = has_gso,
                                  .receive_depth = reliability == lossy ? 0U : 256U},
                       .rdma = {has(rdma_reads), has(rdma_writes), 2048, 32 << 10}});
    }
    return all;
}

EndpointOptions Setup::endpoint() const {
    EndpointOptions options{.ordered = !has(unordered)};
    if (has(small_pools)) options.unexpected_bytes = options.unexpected_messages = 2;
    return options;
}

Address Setup::as_known(const Address& address) const {
    if (!has(bare) || links_.front() != lossy) return address;
    return driver::pack({.home = driver::unpack(address).home});
}

}  // namespace braid::fuzz
