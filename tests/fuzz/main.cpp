// fuzz TARGET CORPUS [LIBFUZZER OPTION...]: writes the target's seeds into the folder CORPUS, and fuzzes.
// If CORPUS is a file, it runs that one input.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include <braid/log.hpp>

#include "tests/fuzz/target.hpp"

namespace braid::fuzz {

void require(bool holds, const char* claim, std::source_location where) {
    if (holds) return;
    fmt::print(stderr, "{}:{}: it is not true that {}\n", where.file_name(), where.line(), claim);
    std::abort();
}

void Input::damage(Buffer& bytes) {
    for (std::size_t edits = below(4); edits > 0 && !bytes.empty(); --edits) {
        const std::size_t at = below(bytes.size());
        std::ranges::copy(take(std::min(1 + below(8), bytes.size() - at)), &bytes[at]);
    }
    if (flag()) bytes.resize(std::min<std::size_t>(bytes.size(), byte()));
    const ConstBytes more = take(flag() ? byte() : 0);
    bytes.insert(bytes.end(), more.begin(), more.end());
}

namespace {

const Target* chosen = nullptr;

[[noreturn]] void give_up(const std::string& why) {
    fmt::print(stderr, "{}\n", why);
    std::exit(2);
}

const Target& choose(std::string_view name) {
    std::string names;
    for (auto* target : {&addresses_target, &devices_target, &frames_target, &packets_target, &probes_target,
                         &settings_target, &shm_target, &statistics_target}) {
        if (name == target->name) return *target;
        names += fmt::format("{}{}", names.empty() ? "" : "|", target->name);
    }
    give_up(fmt::format("usage: fuzz {} CORPUS [LIBFUZZER OPTION...]", names));
}

void write_seeds(const std::filesystem::path& corpus) {
    std::error_code error;
    std::filesystem::create_directories(corpus, error);
    if (error) give_up(fmt::format("fuzz: cannot make {}: {}", corpus.string(), error.message()));
    int count = 0;
    for (const std::string& seed : chosen->seeds())
        std::ofstream(corpus / fmt::format("seed-{}", count++), std::ios::binary) << seed;
}

}  // namespace
}  // namespace braid::fuzz

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    using namespace braid::fuzz;
    char** arguments = *argv;
    chosen = &choose(*argc > 2 ? arguments[1] : "");
    if (!std::filesystem::is_regular_file(arguments[2])) write_seeds(arguments[2]);
    if (std::getenv("BRAID_LOG") == nullptr) braid::set_log_level(braid::LogLevel::off);

    // libFuzzer sees the command line without the target.
    arguments[1] = arguments[0];
    --*argc;
    ++*argv;
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    braid::fuzz::Input input(std::as_bytes(std::span(data, size)));
    braid::fuzz::chosen->run(input);
    return 0;
}
