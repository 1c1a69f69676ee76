// What `braid stat` reads from another process: the name of its memfd, and the bytes in it.

#include <braid/format.hpp>

#include "datapath/inspect/snapshot.hpp"
#include "datapath/inspect/statistics_segment.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::statistics {
namespace {

enum class Part : std::uint8_t { label, snapshot, count };

void read_label(std::string_view name) {
    const std::optional<inspect::Label> label = inspect::Label::parse(name);
    if (!label) return;
    const std::optional<inspect::Label> again = inspect::Label::parse(label->to_string());
    require(again && again->to_string() == label->to_string(), "a label survives being written");
}

/// A process can claim any value for an address or an enumeration, and the reader prints them.
void print(const std::optional<PendingOperation>& pending) {
    if (!pending) return;
    require(!pending->address.to_string().empty(), "any address has a text");
    require(*to_string(pending->operation) != '\0', "any operation has a name");
}

void read_snapshot(ConstBytes bytes) {
    const auto endpoints = inspect::decode(bytes);
    if (!endpoints) return;
    const Buffer written = inspect::encode(*endpoints);
    require(written.size() <= bytes.size(), "no more is read than was there");
    const auto again = inspect::decode(written);
    require(again && inspect::encode(*again) == written, "a snapshot survives being written");

    for (const EndpointSnapshot& endpoint : *endpoints) {
        require(!endpoint.address.to_string().empty(), "any address has a text");
        print(endpoint.statistics.oldest_pending);
        for (const PeerStatistics& peer : endpoint.peers) {
            require(*describe(peer.fate) != '\0', "any status has a description");
            print(peer.oldest_pending);
        }
    }
}

void run(Input& input) {
    const Part part = input.choose<Part>();
    if (part == Part::label) return read_label(input.text());
    read_snapshot(input.rest());
}

std::vector<std::string> seeds() {
    const Address address = Address::parse("10.0.0.1:7471/4de612ab70bfa8e1/0");
    const PendingOperation pending{.address = address, .tag = 7};
    const EndpointSnapshot endpoint{
        .address = address,
        .statistics = {.links = {{.device = "udp:lo", .driver = {{"send_errors", 1}}}},
                       .oldest_pending = pending},
        .peers = {{.address = address, .oldest_pending = pending, .rails = {{.device = "udp:lo"}}}}};
    const Buffer bytes = inspect::encode({endpoint});
    return {seed_of(Part::label, inspect::Label{.request_pipe = 5, .request_pipe_inode = 9}.to_string()),
            seed_of(Part::snapshot, std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()))};
}

}  // namespace
}  // namespace braid::fuzz::statistics

const braid::fuzz::Target braid::fuzz::statistics_target{"statistics", statistics::run, statistics::seeds};
