#include "tests/sim/matching.hpp"

#include <algorithm>
#include <tuple>

#include "tests/sim/seeds.hpp"

namespace braid::sim {
namespace {

enum class Fate : std::uint8_t { waiting, overtaken, received };

bool describes(const Match& match, const Message& message) {
    const Arrival& arrival = match.arrival;
    return arrival.length == message.length && arrival.data == message.data &&
           (!message.tag || arrival.tag == *message.tag) && has_pattern(match.bytes, message.id);
}

void assign(const Match& match, const std::vector<Message>& sent, std::vector<Fate>& fates, bool ordered) {
    for (std::size_t i = 0; i < sent.size(); ++i) {
        const Message& message = sent[i];
        if (fates[i] == Fate::received || message.from != match.arrival.peer) continue;
        if (!accepts(match.wanted, message.from, message.tag)) continue;
        if (describes(match, message)) {
            check(!ordered || fates[i] == Fate::waiting, "message {} was overtaken, and went to receive {}",
                  message.id, match.receive);
            fates[i] = Fate::received;
            return;
        }
        fates[i] = Fate::overtaken;
    }
    fail(fmt::format("receive {} got {} bytes that are damaged, a duplicate, or not what it asked for",
                     match.receive, match.arrival.length));
}

}  // namespace

bool accepts(const ReceiveOptions& wanted, PeerId from, std::optional<std::uint64_t> tag) {
    if (wanted.from != any_peer && wanted.from != from) return false;
    if (!wanted.tag || !tag) return !wanted.tag && !tag;
    return ((*wanted.tag ^ *tag) & ~wanted.ignore) == 0;
}

void check_matches(const std::vector<Message>& sent, std::vector<Match> matches, bool ordered) {
    // An empty message shares its offset with the one after it.
    std::ranges::stable_sort(matches, {}, [](const Match& match) {
        return std::tuple(match.receive, match.offset, match.arrival.length != 0);
    });
    std::vector<Fate> fates(sent.size(), Fate::waiting);
    for (const Match& match : matches) assign(match, sent, fates, ordered);
    for (std::size_t i = 0; i < sent.size(); ++i) {
        check(!sent[i].must_arrive || fates[i] == Fate::received, "message {} never arrived", sent[i].id);
    }
}

}  // namespace braid::sim
