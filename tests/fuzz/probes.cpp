// A prober and the endpoint that it asks. The input damages their questions and answers.

#include "datapath/progress/prober.hpp"
#include "tests/fuzz/setup.hpp"
#include "tests/fuzz/user.hpp"

namespace braid::fuzz::probes {
namespace {

enum class Step : std::uint8_t { ask, pass_question, pass_answer, conditions, count };

/// Makes the proof of the job key right again.
void seal(Buffer& packet) {
    wire::Reader reader(packet);
    const auto head = reader.get<wire::ProbeHead>();
    auto body = reader.get<wire::ProbeBody>();
    if (!reader.ok()) return;
    static const net::Identity key_holder("", {});
    body.proof = net::probe_proof(key_holder, head, body);
    std::memcpy(&packet[sizeof head], &body, sizeof body);
}

class Scene {
public:
    Scene(Input& input, const Setup& setup)
        : input_(input),
          asking_(setup.link_states(1)),
          answering_(setup.link_states(2)),
          user_(mock_platform(answering_, now_, 2ULL << 32), setup.endpoint()),
          prober_(mock_platform(asking_, now_, 1ULL << 32), driver::unpack(setup.as_known(user_.address())),
                  "") {}

    void step() {
        const Step step = input_.choose<Step>();
        const std::size_t rail = input_.below(asking_.size());
        switch (step) {
        case Step::ask: return ask();
        case Step::pass_question: return pass_question(rail);
        case Step::pass_answer: return pass_answer(rail);
        case Step::conditions: return asking_[rail].set_conditions(input_.byte());
        case Step::count: return;
        }
    }

private:
    void ask() {
        const Probe probe{.rail = input_.below(4),
                          .path = static_cast<std::uint32_t>(input_.below(5)),
                          .size = static_cast<std::uint32_t>(input_.near(min_probe_size))};
        if (prober_.send(probe) == Status::ok) ++unanswered_;
    }

    /// Returns the size of what arrives.
    std::size_t pass(LinkState& from, LinkState& to) {
        if (from.sent.empty()) return 0;
        Buffer packet = from.take(0, true);
        input_.damage(packet);
        if (input_.flag()) seal(packet);
        return to.arriving.emplace_back(std::move(packet)).size();
    }

    void pass_question(std::size_t rail) {
        LinkState& link = answering_[rail];
        const std::size_t earlier = link.sent.size();
        const std::size_t size = pass(asking_[rail], link);
        user_.poll();
        if (link.sent.size() == earlier || !wire::is_probe(link.sent.back().bytes)) return;
        require(link.sent.size() == earlier + 1, "a question draws one answer");
        require(link.sent.back().bytes.size() <= size, "an answer is no larger than its question");
        require(user_.peers() == 0, "a question leaves no state");
    }

    void pass_answer(std::size_t rail) {
        pass(answering_[rail], asking_[rail]);
        while (const std::optional<ProbeAnswer> answer = prober_.receive(Timeout::zero())) {
            require(unanswered_-- > 0, "each probe is answered once at most");
            require(answer->round_trip >= Duration::zero(), "no round trip is negative");
            require(*describe(answer->status) != '\0' && !answer->address.to_string().empty(),
                    "an answer can be shown");
        }
        require(prober_.rails().size() <= driver::max_links + 2, "rails are the links, a fallback and shm");
    }

    Input& input_;
    Time now_{std::chrono::seconds(1000)};
    std::vector<LinkState> asking_;
    std::vector<LinkState> answering_;
    User user_;
    progress::Prober prober_;
    int unanswered_ = 0;
};

void run(Input& input) {
    for (Scene scene(input, Setup(input)); !input.empty();) scene.step();
}

std::vector<std::string> seeds() {
    const std::string intact = seed_of(0, false, false, true);
    const std::string round_trip = seed_of(Step::ask, 0, 0, 0, 0, Step::pass_question, 0) + intact +
                                   seed_of(Step::pass_answer, 0) + intact;
    std::vector<std::string> all(Setup::layout_count);
    for (std::size_t layout = 0; layout < all.size(); ++layout) all[layout] = seed_of(layout, 0, round_trip);
    return all;
}

}  // namespace
}  // namespace braid::fuzz::probes

const braid::fuzz::Target braid::fuzz::probes_target{"probes", probes::run, probes::seeds};
