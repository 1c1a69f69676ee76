#include "tests/soak/usage.hpp"

#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/endpoint/scene.hpp"

namespace braid::test::soak {
namespace {

constexpr std::int64_t most_growth = 4 * mib;
/// Small pools take many rounds to reach their peak, and malloc's caches count as handed out.
constexpr std::int64_t heap_noise = 16 * kib;
/// malloc maps the largest of the pools' tables on their own.
constexpr std::int64_t mapping_noise = 4;

std::int64_t count_lines(const char* path) {
    std::ifstream file(path);
    return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
}

}  // namespace

Usage Usage::now() {
    const struct mallinfo2 heap = ::mallinfo2();
    return {.heap = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
            .resident = static_cast<std::int64_t>(private_memory() + process_status("RssShmem") * kib),
            .descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}),
            .mappings = count_lines("/proc/self/maps")};
}

testing::AssertionResult is_flat(std::span<const Usage> rounds) {
    const auto growth = [&](std::int64_t Usage::* what) {
        return rounds.back().*what - rounds.front().*what;
    };
    const auto failure = [&](const char* name, std::int64_t Usage::* what) {
        testing::AssertionResult result = testing::AssertionFailure() << name << " grew:";
        for (const Usage& usage : rounds) result << ' ' << usage.*what;
        return result;
    };
    const auto is_level = [](const Usage& before, const Usage& after) {
        return after.heap <= before.heap + heap_noise;
    };
    const bool levels_off = std::ranges::adjacent_find(rounds, is_level) != rounds.end();

    if (growth(&Usage::descriptors) > 0) return failure("descriptors", &Usage::descriptors);
    if (growth(&Usage::mappings) > mapping_noise) return failure("mappings", &Usage::mappings);
    if (growth(&Usage::heap) > most_growth || !levels_off) return failure("the heap", &Usage::heap);
    if (growth(&Usage::resident) > most_growth) return failure("resident memory", &Usage::resident);
    return testing::AssertionSuccess();
}

}  // namespace braid::test::soak
