// The soak's verdict can fail: each kind of leak is planted in this process.

#include "tests/soak/usage.hpp"

#include <fcntl.h>

#include <list>

#include "driver/descriptor.hpp"
#include "tests/endpoint/scene.hpp"

namespace braid::test::soak {
namespace {

std::string verdict_on(const std::function<void()>& round) {
    std::array<Usage, 8> rounds;
    for (Usage& usage : rounds) {
        round();
        usage = Usage::now();
    }
    return is_flat(rounds).message();
}

TEST(Verdict, PassesAProcessThatFreesAll) {
    EXPECT_EQ(verdict_on([] { pattern(large, 1); }), "");
}

TEST(Verdict, FailsALeakInEachRound) {
    std::list<Buffer> kept;
    EXPECT_TRUE(verdict_on([&] { kept.emplace_back(20 * kib); }).starts_with("the heap grew"));
}

TEST(Verdict, FailsALeakOfDescriptors) {
    std::list<Descriptor> kept;
    const auto leak = [&] { kept.emplace_back(::open("/dev/null", O_RDONLY | O_CLOEXEC)); };
    EXPECT_TRUE(verdict_on(leak).starts_with("descriptors grew"));
}

TEST(Verdict, FailsALeakOfMappings) {
    std::list<Mapping> kept;
    const auto leak = [&] { kept.emplace_back(kib, Mapping::Sharing::across_fork); };
    EXPECT_TRUE(verdict_on(leak).starts_with("mappings grew"));
}

TEST(Verdict, FailsPagesThatBecomeResident) {
    const Mapping memory(16 * mib, Mapping::Sharing::across_fork);
    std::size_t touched = 0;
    const auto leak = [&] { fill_pattern(memory.bytes().subspan(touched++ * 2 * mib, 2 * mib), 1); };
    EXPECT_TRUE(verdict_on(leak).starts_with("resident memory grew"));
}

}  // namespace
}  // namespace braid::test::soak
