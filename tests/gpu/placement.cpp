// Gives the hosts that RIG_GPU_HOSTS names an arena, and puts all that the tests allocate in it.
#include "tests/gpu/placement.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>
#include <sstream>

#include <braid/domain.hpp>

#include "tests/gpu/stand_in.hpp"
#include "tests/support/hosts.hpp"
#include "tests/support/memory_hooks.hpp"

// The linker's marks for the code of this program, which has the tests and not Braid.
extern "C" const char __executable_start[], etext[];

namespace braid::test {
namespace {

/// Atomics cannot reach device memory. These tests keep their regions on the host, and no other buffer.
constexpr const char* with_host_regions[] = {
    "Atomics.*",
    "Completions.QuietOperationsAreCountedByKind",
    "Flush.MakesWritesAndAtomicsOfEveryLevelVisible",
    "Guest.TheDataPathAllocatesNothing",
    "PeerDeath.*AKill*",
};

/// A child of fork cannot use CUDA, and the pages of device memory cannot be replaced with mmap.
constexpr const char* with_no_gpu[] = {
    "Guest.*Fork*",
    "Guest.NewPagesAtAnOldAddressAreTheOnesUsed",
};

/// Every call to the stand-in allocates, so only the direct path can show that Braid does not.
constexpr const char* with_direct_path_only[] = {"Guest.TheDataPathAllocatesNothing"};

/// At the delivery level, a message for device memory has matched, but its upload may still be under way.
/// This test looks at the receive buffer from the sender, so that buffer stays on the host.
constexpr const char* with_host_mappings[] = {"Levels.AtDeliveryAMessageIsInItsReceiveBuffer"};

bool is_current_test(std::span<const char* const> patterns) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    const std::string name = std::string(test.test_suite_name()) + "." + test.name();
    return std::ranges::any_of(patterns,
                               [&](const char* each) { return ::fnmatch(each, name.c_str(), 0) == 0; });
}

std::set<int> read_gpu_hosts() {
    const char* value = std::getenv("RIG_GPU_HOSTS");
    std::string text = value != nullptr ? value : "0,1,2,3";
    std::ranges::replace(text, ',', ' ');
    std::istringstream words(text);
    std::set<int> hosts;
    for (int host = 0; words >> host;) hosts.insert(host);
    if (hosts.empty() || !words.eof()) ADD_FAILURE() << "RIG_GPU_HOSTS needs hosts' numbers, such as 0,2";
    return hosts;
}

Placement this_host;

class OnDevice final : public MemoryHooks, public testing::Environment {
public:
    void SetUp() override {
        gpu_hosts_ = read_gpu_hosts();
        ASSERT_FALSE(testing::Test::HasFailure());
        memory_hooks = this;
    }

    void TearDown() override { memory_hooks = nullptr; }

    void host_starts(Host& host) override {
        is_host_ = true;
        const bool is_direct = Settings().gpu_path == GpuPath::direct;
        if (is_current_test(with_no_gpu) || (!is_direct && is_current_test(with_direct_path_only))) return;
        if (gpu_hosts_.contains(host.index())) this_host.arena = &arena_.emplace();
        this_host.host_regions = is_current_test(with_host_regions);
        if (is_current_test(with_host_mappings)) shared_.clear();
        for (const Bytes pages : shared_) share(host, pages);
        this_host.is_direct = arena_ && is_direct;
        if (this_host.is_direct) stand_in::forbid_calls(true);
    }

    void* allocate(std::size_t size, const void* caller) override {
        const bool is_tests = caller >= __executable_start && caller < etext;
        return this_host.arena != nullptr && is_tests ? arena_->allocate(size) : nullptr;
    }

    bool release(void* memory) override { return this_host.arena != nullptr && arena_->release(memory); }

    void mapped(Bytes pages) override {
        if (!is_host_) shared_.push_back(pages);
        if (arena_) arena_->cover(pages);
    }

    void unmapped(Bytes pages) override {
        std::erase_if(shared_, [&](Bytes each) { return each.data() == pages.data(); });
        if (arena_) arena_->forget(pages);
    }

private:
    /// A Mapping that is made before the hosts is host 1's memory, which the others look at.
    void share(Host& host, Bytes pages) {
        constexpr int owner = 1;
        if (!gpu_hosts_.contains(owner)) return;
        if (host.index() == owner) {
            const Arena::Share share = arena_->share(arena_->cover(pages));
            for (int other = 0; other < host.count(); ++other) {
                if (other != owner) host.tell(other, share);
            }
        } else {
            Arena::cover_with(host.hear<Arena::Share>(owner), pages);
        }
        host.barrier();
    }

    std::set<int> gpu_hosts_;
    std::vector<Bytes> shared_;
    bool is_host_ = false;
    std::optional<Arena> arena_;
};

const testing::Environment* const environment = testing::AddGlobalTestEnvironment(new OnDevice);

}  // namespace

const Placement& placement() {
    return this_host;
}

}  // namespace braid::test
