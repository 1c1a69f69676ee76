#include "tests/sim/matching.hpp"

#include <algorithm>
#include <tuple>

#include "tests/sim/seeds.hpp"

namespace braid::sim {
namespace {

enum class State : std::uint8_t { waiting, overtaken, received };

bool describes(const Match& match, const Message& message) {
    const Arrival& arrival = match.arrival;
    return arrival.length == message.length && arrival.data == message.data &&
           (!message.tag || arrival.tag == *message.tag) && has_pattern(match.bytes, message.id);
}

void assign(const Match& match, const std::vector<Message>& sent, std::vector<State>& states, bool ordered) {
    for (std::size_t i = 0; i < sent.size(); ++i) {
        const Message& message = sent[i];
        if (states[i] == State::received || message.from != match.arrival.peer) continue;
        if (!accepts(match.wanted, message.from, message.tag)) continue;
        if (describes(match, message)) {
            check(!ordered || states[i] == State::waiting, "message {} was overtaken, and went to receive {}",
                  message.id, match.receive);
            states[i] = State::received;
            return;
        }
        states[i] = State::overtaken;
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
    std::vector<State> states(sent.size(), State::waiting);
    for (const Match& match : matches) assign(match, sent, states, ordered);
    for (std::size_t i = 0; i < sent.size(); ++i) {
        check(!sent[i].must_arrive || states[i] == State::received, "message {} never arrived", sent[i].id);
        check(!sent[i].must_not_arrive || states[i] != State::received,
              "message {} arrived, although its sender was told that it could not", sent[i].id);
    }
}

}  // namespace braid::sim
