// Packets into live endpoints. Two of them post real work to each other, while the input is the network:
// it delivers, drops, reorders, replays, damages and forges their packets, and moves the clock.

#include "datapath/wire/frames.hpp"
#include "tests/fuzz/forger.hpp"
#include "tests/fuzz/setup.hpp"
#include "tests/fuzz/user.hpp"

namespace braid::fuzz::packets {
namespace {

using namespace std::chrono_literals;

enum class Step : std::uint8_t {
    call,
    exchange,
    pass,
    drop,
    damage,
    replay,
    forge,
    raw,
    wait,
    conditions,
    count
};

struct Side {
    Side(const Setup& setup, Time& now, std::uint8_t host)
        : links(setup.link_states(host)),
          user(mock_platform(links, now, std::uint64_t{host} << 32), setup.endpoint()) {}

    std::vector<LinkState> links;
    User user;
    Forger forger;                ///< Of packets to this side.
    std::vector<Buffer> history;  ///< The latest of them.
};

class Scene {
public:
    Scene(Input& input, const Setup& setup)
        : input_(input), sides_{Side(setup, now_, 1), Side(setup, now_, 2)} {
        for (Side& side : sides_) side.user.meet(setup.as_known(other(side).user.address()));
        if (setup.starts_cold()) return;
        const std::string greeting = seed_of(User::Call::write, 1, 0, User::open_key, 0);
        Input call(std::as_bytes(std::span(greeting)));
        sides_[0].user.call(call);
        exchange(8);
        require(!sides_[0].user.awaits_peer(), "the connection opens");
    }

    void step() {
        const Step step = input_.choose<Step>();
        const std::uint8_t place = input_.byte();
        Side& side = sides_[place % 2];
        const std::size_t rail = place / 2 % side.links.size();
        std::vector<Buffer>& arriving = side.links[rail].arriving;
        switch (step) {
        case Step::call: return side.user.call(input_);
        case Step::exchange: return exchange(1 + place % 8);
        case Step::pass:
        case Step::drop:
        case Step::damage: interfere(step, side, rail); break;
        case Step::replay:
            if (!side.history.empty()) arriving.push_back(input_.one_of(side.history));
            break;
        case Step::forge:
            for (const LinkState::Sent& reply : side.links[rail].sent) side.forger.observe_reply(reply.bytes);
            arriving.push_back(side.forger.forge(input_, side.links[rail].is_reliable()));
            break;
        case Step::raw: {
            const ConstBytes bytes = input_.take(input_.byte());
            arriving.emplace_back(bytes.begin(), bytes.end());
            break;
        }
        case Step::wait: now_ += 1us * (1 << place / 2 % 17); break;
        case Step::conditions: side.links[rail].set_conditions(input_.byte()); break;
        case Step::count: break;
        }
        side.user.poll();
    }

    /// Whatever they were told, both give up on a peer that falls silent.
    void finish() {
        for (Side& side : sides_) {
            for (LinkState& link : side.links) link.set_conditions(0);
        }
        for (const Time end = now_ + 4 * User::peer_timeout; awaits_peer(); now_ += User::peer_timeout / 16) {
            require(now_ < end, "operations end when their peer is silent");
            for (Side& side : sides_) {
                for (LinkState& link : side.links) {
                    while (!link.sent.empty()) link.take(0, false);
                }
                side.user.poll();
                side.user.poll();  // A pass that finds the link's refusals leaves the timers to the next.
            }
        }
    }

private:
    Side& other(const Side& side) { return sides_[&side == sides_.data() ? 1 : 0]; }
    bool awaits_peer() const { return sides_[0].user.awaits_peer() || sides_[1].user.awaits_peer(); }

    /// Takes a packet that is on its way to the side.
    Buffer intercept(Side& side, std::size_t rail, std::size_t index, bool delivered) {
        constexpr std::size_t max_history = 32;
        Buffer packet = other(side).links[rail].take(index, delivered);
        side.forger.observe(packet);
        other(side).forger.observe_reply(packet);
        if (side.history.size() == max_history) side.history.erase(side.history.begin() + max_history / 2);
        side.history.push_back(packet);
        return packet;
    }

    /// For a while, the network works.
    void exchange(int rounds) {
        for (int turn = 0; turn < 2 * rounds; ++turn) {
            Side& side = sides_[turn % 2];
            for (std::size_t rail = 0; rail < side.links.size(); ++rail) {
                LinkState& link = side.links[rail];
                while (!other(side).links[rail].sent.empty()) {
                    Buffer packet = intercept(side, rail, 0, true);
                    if (link.passes(packet)) link.arriving.push_back(std::move(packet));
                }
            }
            now_ += 5us;
            side.user.poll();
        }
    }

    void interfere(Step step, Side& side, std::size_t rail) {
        const std::size_t waiting = other(side).links[rail].sent.size();
        if (waiting == 0) return;
        Buffer packet = intercept(side, rail, input_.below(waiting), step != Step::drop);
        if (step == Step::drop) return;
        if (step == Step::damage) {
            input_.damage(packet);
            Forger::seal(packet);
        }
        side.links[rail].arriving.push_back(std::move(packet));
    }

    Input& input_;
    Time now_{1000s};
    std::array<Side, 2> sides_;
};

void run(Input& input) {
    Scene scene(input, Setup(input));
    while (!input.empty()) scene.step();
    scene.finish();
}

using Call = User::Call;
namespace flag = wire::packet_flag;

const std::string quiesce = seed_of(Step::exchange, 7);

/// Side 0 begins an operation on side 1, of each kind and with one of User::sizes.
std::vector<std::string> operations(int size) {
    const std::string send = seed_of(Step::call, 0, Call::send, size, 0);
    const std::string fetch_and_add = seed_of(1, User::open_key, 0, AtomicOp::sum, Datatype::int32, 1);
    const std::string announced_read = seed_of(5, User::read_only_key, 0, AtomicOp::read, Datatype::int32, 0);
    return {send,
            seed_of(Step::call, 1, Call::receive, size, 0) + send,
            seed_of(Step::call, 1, Call::receive_many, 7, 0) + send,
            seed_of(Step::call, 0, Call::write, size, 4, User::open_key, 0),
            seed_of(Step::call, 0, Call::read, size, 0, User::open_key, 0),
            seed_of(Step::call, 0, Call::atomic, size) + fetch_and_add,
            seed_of(Step::call, 0, Call::atomic, size) + announced_read};
}

/// One of each kind for the Forger. They name the latest operation, and the largest size.
std::vector<std::string> frames() {
    using enum FrameChoice;
    const auto frame = [](FrameChoice choice, bool has_eight_bytes, const auto&... fields) {
        return seed_of(choice, has_eight_bytes, 0, 0, 0, fields..., std::string(16, '\0'));
    };
    const std::string largest = seed_of(User::sizes.size() - 1, 0);
    const std::string rendezvous = seed_of(wire::Request::rendezvous, 0, 0, 0, largest);
    constexpr int latest = 0;
    return {frame(message, true),
            frame(message, false, rendezvous),
            frame(write, true),
            frame(read, false, rendezvous),
            frame(fetch_atomic, true),
            frame(continuation, true),
            frame(clear_to_send, false, latest, latest, largest),
            frame(segment, true, latest, largest),
            frame(finish, false, latest, Status::ok),
            frame(finish, false, latest, Status::bad_key),
            frame(credit, false)};
}

/// What may happen while an operation is under way.
std::vector<std::string> incidents() {
    const std::string half_way = seed_of(Step::pass, 1, 0);
    const std::string later = seed_of(Step::wait, 22) + quiesce;
    std::string black_hole;
    for (const int side : {0, 1}) black_hole += seed_of(Step::conditions, side, LinkState::narrow);
    for (int round = 0; round < 12; ++round) black_hole += later;

    std::vector<std::string> all = {
        seed_of(Step::drop, 1, 0) + later,
        seed_of(Step::pass, 1, 1, Step::replay, 1, 0),
        black_hole,
        quiesce + seed_of(Step::call, 1, Call::claim, false, false, 7),
        quiesce + seed_of(Step::call, 1, Call::receive_many, 7, 0),
        half_way + seed_of(Step::call, 1, Call::reopen_region),
        half_way + seed_of(Step::call, 0, Call::inspect, Step::call, 1, Call::inspect),
        half_way + seed_of(Step::call, 1, Call::restart, 1),
        half_way + seed_of(Step::conditions, 1, LinkState::slow_copies | LinkState::failing_copies),
    };
    const std::string header = seed_of(0, flag::numbered | flag::ack_now, 0, 0, 0);
    for (const std::string& frame : frames()) {
        for (const int side : {0, 1}) all.push_back(seed_of(half_way, Step::forge, side, header, 1, frame));
    }
    return all;
}

// Each operation with each incident. The links and options rotate from one seed to the next.
std::vector<std::string> seeds() {
    constexpr std::array<std::uint8_t, 5> choices = {0, Setup::rdma_reads | Setup::rdma_writes, Setup::cold,
                                                     Setup::rdma_writes,
                                                     Setup::bare | Setup::small_mtu | Setup::gso};
    std::vector<std::string> all;
    for (const int size : {2, 5, 7}) {
        for (const std::string& operation : operations(size)) {
            for (const std::string& incident : incidents()) {
                const std::size_t turn = all.size();
                all.push_back(seed_of(turn / choices.size(), choices[turn % choices.size()], operation,
                                      incident, quiesce));
            }
        }
    }
    return all;
}

}  // namespace
}  // namespace braid::fuzz::packets

const braid::fuzz::Target braid::fuzz::packets_target{"packets", packets::run, packets::seeds};
