// The same operations go through libefa and through the direct rings. The model writes down each descriptor
// that it consumes, and the two records must be equal but for request ids.

#include <fmt/core.h>

#include <fstream>

#include "efa/direct_path.hpp"
#include "efa/queue_pair.hpp"
#include "efa/routes.hpp"
#include "efa/verbs_path.hpp"
#include "tests/efa/model.hpp"
#include "verbs/registrations.hpp"

namespace braid::driver::efa {
namespace {

/// Descriptors in hex, in the order of their ring.
using Record = std::vector<std::string>;

/// What both paths share, so that they have the same addresses and keys to write.
struct Bench {
    explicit Bench(Mode mode) : plan(make_plan(context, {.mode = mode})) {
        if (mode == Mode::srd) {
            remote_source = registrations.expose({remote_memory}, Access::read).value();
            remote_sink = registrations.expose({remote_memory}, Access::write).value();
        }
    }

    Destination reach(const QueuePair& queue_pair) {
        Route route = 0;
        const QueuePairAddress place{std::to_array(plan.gid.raw), queue_pair.key(), queue_pair.number()};
        EXPECT_EQ(routes.connect(place, 0, route), Status::ok);
        return routes[route].destination;
    }

    std::shared_ptr<const verbs::Context> shared =
        verbs::Context::share(verbs::require_adapter(verbs::Kind::efa, "efa_0"));
    const verbs::Context& context = *shared;
    Plan plan;
    Routes routes{context};
    verbs::RegisteredPool packets{context, plan.receives, plan.receive_prefix + plan.mtu};
    test::Buffer small_bytes = test::pattern(256, 1);
    test::Buffer remote_memory = test::Buffer(plan.mtu);
    verbs::Registrations registrations{shared};
    Window remote_source;
    Window remote_sink;
};

constexpr std::uint32_t batch_size = 23;  // Above the device's limit, and no divisor of a ring's size.
constexpr std::uint32_t batches = 100;    // More than one lap of each ring.

template <class Path>
void await(Path& path, std::uint32_t count) {
    ASSERT_TRUE(poll_until({}, [&] {
        count -=
            path.poll([](const Completion& completion) { EXPECT_EQ(completion.status, VendorStatus::ok); },
                      [](const WriteArrival& write) { EXPECT_EQ(write.immediate >> 16, 0xabcdU); });
        return count == 0;
    }));
}

/// Steps go round: a send from a packet, a gathered one, three inline ones, then on SRD a read, a write,
/// and a write with an immediate.
std::uint32_t kind_of(const Bench& bench, std::uint32_t step) {
    return step % (bench.plan.mode == Mode::srd ? 8 : 5);
}

template <class Path>
void post_one(Bench& bench, Path& path, const Destination& to, std::uint32_t step, bool& has_gathered) {
    const auto request = static_cast<RequestId>(step % batch_size);
    const ConstBytes bytes = ConstBytes(bench.remote_memory).first(1 + step * 37 % bench.plan.mtu);
    const Segment packet =
        segment_of(bench.packets.packet(step % 64).first(bytes.size()), bench.packets.local_key());
    const std::uint32_t kind = kind_of(bench, step);
    has_gathered |= kind < 5;
    if (kind == 0) {
        path.send(request, to, packet);
    } else if (kind == 1) {
        const Segment head{1 + step % 13, packet.key, packet.address + 20};
        path.send_gathered(request, to, head, {1 + packet.length / 2, packet.key, packet.address});
    } else if (kind < 5) {
        const ConstBytes small =
            ConstBytes(bench.small_bytes).subspan(step % 99, step % (bench.plan.inline_size + 1));
        const std::size_t head = step % 13 * small.size() / 12;
        path.send_inline(request, to, small.first(head), small.subspan(head));
    } else {
        const bool is_read = kind == 5;
        const Segment remote = segment_of(bytes, is_read ? bench.remote_source.key : bench.remote_sink.key);
        const auto immediate = kind == 7 ? std::optional(0xabcd'0000 + step) : std::nullopt;
        const Range whole{.length = packet.length};
        if (std::exchange(has_gathered, false)) path.flush();
        path.copy_ranges(&request, to,
                         {is_read ? Operation::read : Operation::write, packet, remote, immediate},
                         {&whole, 1});
    }
}

template <class Sender, class Receiver>
void exercise(Bench& bench, Sender& sender, const Destination& to, Receiver& receiver) {
    for (std::uint32_t first = 0; first < batches * batch_size; first += batch_size) {
        std::vector<RequestId> receives;
        for (std::uint32_t step = first; step < first + batch_size; ++step) {
            if (kind_of(bench, step) < 5 || kind_of(bench, step) == 7) receives.push_back(64 + step % 500);
        }
        receiver.post_receives(receives, bench.packets);
        bool has_gathered = false;
        for (std::uint32_t step = first; step < first + batch_size; ++step)
            post_one(bench, sender, to, step, has_gathered);
        if (has_gathered) sender.flush();
        await(sender, batch_size);
        await(receiver, receives.size());
    }
}

Record read_record(const std::string& file, const std::string& ring, const QueuePair& queue_pair) {
    Record record;
    std::ifstream lines(file);
    std::string kind;
    std::string hex;
    for (int host = 0, number = 0; lines >> kind >> host >> number >> hex;) {
        if (kind != ring || number != queue_pair.number()) continue;
        hex.replace(ring == "send" ? 0 : 16, 4, "____");  // The request id.
        record.push_back(hex);
    }
    return record;
}

void expect_equal(const Record& ours, const Record& theirs) {
    ASSERT_GT(theirs.size(), 1024U);
    ASSERT_EQ(ours.size(), theirs.size());
    for (std::size_t index = 0; index < ours.size(); ++index) ASSERT_EQ(ours[index], theirs[index]) << index;
}

class Descriptors : public testing::TestWithParam<std::tuple<Mode, const char*>> {
protected:
    ~Descriptors() override { unlink(file.c_str()); }

    // The model keeps a file open until it is given another name.
    static inline int files = 0;
    std::string file = fmt::format("{}efa-descriptors-{}-{}", testing::TempDir(), getpid(), ++files);
    ModelSetting dump{"DUMP", file};
    ModelSetting device{"CAPS", std::get<1>(GetParam())};
    Bench bench{std::get<0>(GetParam())};
    QueuePair ours{bench.context, bench.plan};
    QueuePair theirs{bench.context, bench.plan};
    QueuePair third{bench.context, bench.plan};
    DirectPath direct{bench.context, ours.get()};
    VerbsPath libefa{bench.context, theirs.get()};
    VerbsPath partner{bench.context, third.get()};
};

INSTANTIATE_TEST_SUITE_P(Efa, Descriptors,
                         testing::Combine(testing::Values(Mode::srd, Mode::ud),
                                          testing::Values("no-wide-wqe", "wide-wqe", "wide-ids")));

TEST_P(Descriptors, OfSendsReadsAndWritesEqualLibefas) {
    exercise(bench, direct, bench.reach(third), partner);
    exercise(bench, libefa, bench.reach(third), partner);
    expect_equal(read_record(file, "send", ours), read_record(file, "send", theirs));
}

TEST_P(Descriptors, OfReceivesEqualLibefas) {
    exercise(bench, partner, bench.reach(ours), direct);
    exercise(bench, partner, bench.reach(theirs), libefa);
    expect_equal(read_record(file, "receive", ours), read_record(file, "receive", theirs));
}

}  // namespace
}  // namespace braid::driver::efa
