#include "verbs/flow_labels.hpp"

#include <cstdlib>

#include "driver/link.hpp"
#include "driver/per_process.hpp"

namespace braid::verbs {
namespace {

// Labels of up to 14 bits all give different ports (ibv_flow_label_to_udp_sport). Zero means no label.
constexpr std::uint32_t label_count = 0x3fff;

struct Labels {
    const std::uint32_t first = arc4random_uniform(label_count);  ///< So that processes differ.
    std::atomic<std::uint32_t> given{0};

    std::uint32_t at(std::uint32_t index) const { return (first + index) % label_count + 1; }
};

}  // namespace

std::uint32_t flow_label_of_path(unsigned path) {
    return driver::per_process<Labels>().at(path);
}

std::uint32_t new_flow_label() {
    auto& labels = driver::per_process<Labels>();
    return labels.at(driver::max_paths + labels.given++ % (label_count - driver::max_paths));
}

}  // namespace braid::verbs
