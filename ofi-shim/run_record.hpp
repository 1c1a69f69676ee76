// How the processes of a job tell `braid run` whether they used Braid: they append entries to a memory file
// that it holds open, and reach that through /proc. The preload shares this file, and so it needs nothing
// from the C++ runtime.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ofi-shim/names.hpp"

namespace braid::ofi {

/// "PID DESCRIPTOR NUMBER": who holds the record, and the random number in its name.
inline constexpr const char* record_variable = "BRAIDRUN_RECORD";
/// Set if a job that never uses Braid is to fail.
inline constexpr const char* required_variable = "BRAIDRUN_REQUIRED";
/// Set below a launcher. See preload/usage.cpp.
inline constexpr const char* launch_variable = "BRAIDRUN_LAUNCH";

/// The process id of the command of `braid run`.
inline constexpr const char* command_variable = "BRAIDRUN_COMMAND";

/// The number that a variable starts with, or zero.
inline int number_in(const char* name) noexcept {
    return static_cast<int>(std::strtol(variable(name).data(), nullptr, 10));
}

/// The rank that a launcher gave this process, as text. Empty if none did.
inline std::string_view launcher_rank() noexcept {
    for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
        if (!variable(name).empty()) return variable(name);
    }
    return {};
}

enum class RunEvent : std::int32_t {
    used,       ///< A process opened the provider.
    bypassed,   ///< Open MPI was told to send its messages another way.
    launched,   ///< A launcher started, whose processes may be unable to reach the record.
    observed,   ///< The processes of that launch, or its rank 0, do reach it.
    succeeded,  ///< The command or a launcher exited with 0.
    failed,     ///< It exited with another status.
};

struct RunEntry {
    RunEvent event;
    std::int32_t launch;  ///< The launcher's process id.
};

/// Makes an empty record for this process and those that it starts. Returns its descriptor, or -1. That stays
/// open across exec, and is above those that a script redirects.
inline int create_record() noexcept {
    constexpr int first_descriptor = 200;
    std::uint64_t number = 0;
    if (getrandom(&number, sizeof number, 0) < 0) return -1;
    char text[64];
    std::snprintf(text, sizeof text, "braid-run-%" PRIx64, number);
    const int low = memfd_create(text, MFD_CLOEXEC);
    if (low < 0) return -1;
    const int record = fcntl(low, F_DUPFD, first_descriptor);
    close(low);
    if (record < 0) return -1;
    std::snprintf(text, sizeof text, "%d %d %" PRIx64, getpid(), record, number);
    setenv(record_variable, text, 1);
    return record;
}

/// Returns a new descriptor, or -1 if there is no record or it is out of reach, as on another host.
inline int open_record() noexcept {
    const char* location = std::getenv(record_variable);
    int holder = 0;
    int descriptor = 0;
    std::uint64_t number = 0;
    if (location == nullptr) return -1;
    if (std::sscanf(location, "%9d %9d %16" SCNx64, &holder, &descriptor, &number) != 3) return -1;

    // On another host the same path may lead to any file, so the name is checked first.
    char path[64];
    char expected[64];
    char found[64] = {};
    std::snprintf(path, sizeof path, "/proc/%d/fd/%d", holder, descriptor);
    std::snprintf(expected, sizeof expected, "/memfd:braid-run-%" PRIx64 " (deleted)", number);
    if (readlink(path, found, sizeof found - 1) < 0 || std::strcmp(found, expected) != 0) return -1;
    return ::open(path, O_RDWR | O_APPEND | O_CLOEXEC);
}

/// Returns whether there was a record to append to.
inline bool note(RunEvent event, std::int32_t launch = number_in(launch_variable)) noexcept {
    const int record = open_record();
    if (record < 0) return false;
    const RunEntry entry{event, launch};
    const bool written = write(record, &entry, sizeof entry) == sizeof entry;
    close(record);
    return written;
}

enum class Usage { used, unknown, unused, bypassed };

/// Visits the entries in order, until one matches.
template <class Predicate>
bool any_entry(int record, Predicate matches) noexcept {
    RunEntry entry{};
    for (off_t at = 0; pread(record, &entry, sizeof entry, at) == sizeof entry; at += sizeof entry) {
        if (matches(entry)) return true;
    }
    return false;
}

/// One launch on Braid is enough. Open MPI may open the provider even if its messages go another way.
inline Usage read_usage(int record) noexcept {
    const auto has = [record](RunEvent event, std::int32_t launch) {
        return any_entry(record,
                         [&](RunEntry entry) { return entry.event == event && entry.launch == launch; });
    };
    const auto is_use = [&](RunEntry entry) {
        return entry.event == RunEvent::used && !has(RunEvent::bypassed, entry.launch);
    };
    const auto is_unobserved_launch = [&](RunEntry entry) {
        return entry.event == RunEvent::launched && !has(RunEvent::observed, entry.launch) &&
               !has(RunEvent::bypassed, entry.launch);
    };
    const auto is_bypass = [](RunEntry entry) { return entry.event == RunEvent::bypassed; };
    if (any_entry(record, is_use)) return Usage::used;
    if (any_entry(record, is_unobserved_launch)) return Usage::unknown;
    return any_entry(record, is_bypass) ? Usage::bypassed : Usage::unused;
}

/// The line for the end of the job, or null if there is nothing to report.
inline const char* complaint_about(Usage usage) noexcept {
    if (usage == Usage::bypassed) {
        return "the job never used Braid for its messages: a setting gave Open MPI other transports";
    }
    if (usage == Usage::unused) {
        return "the job never used Braid: it did not open Braid's libfabric provider; check that the program "
               "or its MPI is built with libfabric, and linked to it dynamically";
    }
    return nullptr;
}

}  // namespace braid::ofi
