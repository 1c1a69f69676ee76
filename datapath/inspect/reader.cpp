// The requesting side of statistics_segment.hpp. Root may ask any user's process, so nothing that a process
// has named or written is trusted.

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <thread>

#include "datapath/inspect/foreign_descriptor.hpp"
#include "datapath/inspect/snapshot.hpp"
#include "datapath/inspect/statistics_segment.hpp"
#include "driver/text.hpp"
#include "driver/time.hpp"

namespace braid::inspect {
namespace {

constexpr Duration poll_interval = std::chrono::milliseconds(2);

// These bound what another user's process can cost root. The bytes are enough for some 60,000 peers.
constexpr std::size_t max_foreign_domains = 1024;
constexpr std::uint64_t max_foreign_bytes = 16 << 20;

/// The entries of a folder that are numbers, in order.
std::vector<int> numbers_in(const std::string& folder) {
    std::vector<int> numbers;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
    if (listing == nullptr) return numbers;
    while (const dirent* entry = readdir(listing.get())) {
        if (const auto number = parse_number(entry->d_name)) numbers.push_back(static_cast<int>(*number));
    }
    std::ranges::sort(numbers);
    return numbers;
}

struct FoundSegment {
    ForeignDescriptor memory;
    Label label;
};

std::vector<FoundSegment> segments_of(int pid) {
    constexpr std::string_view memfd = "/memfd:";
    std::vector<FoundSegment> segments;
    for (const int number : numbers_in(fmt::format("/proc/{}/fd", pid))) {
        ForeignDescriptor file{.link = fmt::format("/proc/{}/fd/{}", pid, number)};
        file.target = target_of(file.link);
        if (!file.target.starts_with(memfd)) continue;
        const auto label =
            Label::parse(split(std::string_view(file.target).substr(memfd.size()), ' ').front());
        if (label) segments.push_back({std::move(file), *label});
    }
    return segments;
}

std::optional<uid_t> owner_of(int pid) {
    struct stat folder{};
    if (stat(fmt::format("/proc/{}", pid).c_str(), &folder) != 0) return std::nullopt;
    return folder.st_uid;
}

/// The letter that ps shows, or X if the process is gone.
char state_of(int pid) {
    std::ifstream status(fmt::format("/proc/{}/status", pid));
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("State:\t")) return line[std::strlen("State:\t")];
    }
    return 'X';
}

/// Empty if the process can run, and so may still answer.
std::string_view why_it_cannot_answer(int pid) {
    const char state = state_of(pid);
    if (state == 'T') return "it is stopped; `kill -CONT` lets it go on";
    if (state == 't') return "it is stopped in a debugger";
    if (state == 'X' || state == 'Z') return "it has ended";
    return {};
}

[[noreturn]] void refuse(Status status, int pid, const std::string& why) {
    throw Error(status, fmt::format("process {} {}", pid, why));
}

SegmentHeader header_of(const Descriptor& memory) {
    SegmentHeader header;
    return pread(memory.get(), &header, sizeof header, 0) == sizeof header ? header : SegmentHeader{};
}

/// It keeps no descriptor open, so one process with many domains leaves enough for asking the others.
class Request {
public:
    Request(int pid, uid_t owner, const FoundSegment& segment) : pid_(pid), owner_(owner), segment_(segment) {
        const Descriptor memory = segment_.memory.open_memory(owner_);
        if (!memory) return;
        last_begun_ = header_of(memory).begun;
        const ForeignDescriptor pipe{fmt::format("/proc/{}/fd/{}", pid, segment_.label.request_pipe),
                                     fmt::format("pipe:[{}]", segment_.label.request_pipe_inode)};
        // A full pipe holds a request already.
        const Descriptor request_pipe = pipe.open_pipe(owner_);
        is_asked_ = request_pipe && (write(request_pipe.get(), "?", 1) == 1 || errno == EAGAIN);
    }

    /// Nothing, until there is a complete snapshot that was begun after the request.
    std::optional<std::vector<std::byte>> answer(std::uint64_t max_bytes) const {
        const Descriptor memory = segment_.memory.open_memory(owner_);
        const SegmentHeader before = header_of(memory);
        if (before.ended <= last_begun_ || before.ended != before.begun) return std::nullopt;
        struct stat file{};
        fstat(memory.get(), &file);
        const std::uint64_t size = std::min<std::uint64_t>(before.size, file.st_size);
        if (size > max_bytes) {
            refuse(
                Status::too_large, pid_,
                fmt::format("has over {} MiB of statistics; ask as its own user", max_foreign_bytes >> 20));
        }
        std::vector<std::byte> bytes(size);
        const ssize_t length = pread(memory.get(), bytes.data(), bytes.size(), sizeof(SegmentHeader));
        const SegmentHeader now = header_of(memory);
        if (length < 0 || now.begun != before.begun || now.size != before.size) return std::nullopt;
        return bytes;
    }

    bool is_asked() const { return is_asked_; }

    std::string_view why_silent() const {
        if (!is_asked_) return "it has just closed a domain, or will not let this process ask it";
        if (segment_.label.has_progress_thread) return "it did not answer in time";
        return "with BRAID_PROGRESS=manual it answers only while it waits in a call of Braid";
    }

private:
    int pid_;
    uid_t owner_;
    FoundSegment segment_;
    std::uint64_t last_begun_ = 0;
    bool is_asked_ = false;
};

bool may_ask(std::optional<uid_t> owner) {
    return owner && (*owner == geteuid() || geteuid() == 0);
}

/// Returns its user.
uid_t check_access(int pid) {
    const std::optional<uid_t> owner = owner_of(pid);
    if (!owner) refuse(Status::invalid_argument, pid, "does not exist");
    if (!may_ask(owner)) {
        refuse(Status::access_denied, pid,
               fmt::format("belongs to user {}; only that user and root may ask", *owner));
    }
    if (*owner != geteuid() && target_of(fmt::format("/proc/{}/exe", pid)).empty() && errno == EACCES) {
        refuse(Status::access_denied, pid,
               fmt::format("belongs to user {}; root needs CAP_SYS_PTRACE to ask it", *owner));
    }
    if (faccessat(AT_FDCWD, fmt::format("/proc/{}/fd", pid).c_str(), R_OK, AT_EACCESS) != 0) {
        refuse(Status::access_denied, pid,
               "hides its descriptors, as one that has changed its privileges does");
    }
    return *owner;
}

std::vector<Request> ask(int pid, uid_t owner) {
    const std::vector<FoundSegment> segments = segments_of(pid);
    if (segments.empty()) refuse(Status::invalid_argument, pid, "has no Braid endpoint");
    if (owner != geteuid() && segments.size() > max_foreign_domains) {
        refuse(Status::too_large, pid,
               fmt::format("has over {} domains; ask as its own user", max_foreign_domains));
    }
    std::vector<Request> requests;
    for (const FoundSegment& segment : segments) {
        if (segment.label.version != format_version) {
            refuse(Status::unsupported, pid,
                   fmt::format("has statistics of format {}, not {}; ask with its own release of Braid",
                               segment.label.version, format_version));
        }
        requests.emplace_back(pid, owner, segment);
    }
    return requests;
}

/// Returns how many bytes it has read.
std::uint64_t await_answer(int pid, const Request& request, Time deadline, std::uint64_t max_bytes,
                           Inspection& inspection) {
    std::optional<std::vector<std::byte>> answer;
    while (!(answer = request.answer(max_bytes))) {
        const std::string_view obstacle = why_it_cannot_answer(pid);
        if (!obstacle.empty() || !request.is_asked() || std::chrono::steady_clock::now() >= deadline) {
            inspection.silence = obstacle.empty() ? request.why_silent() : obstacle;
            return 0;
        }
        std::this_thread::sleep_for(poll_interval);
    }
    auto endpoints = decode(*answer);
    if (!endpoints) refuse(Status::protocol_error, pid, "gave statistics that cannot be read");
    std::ranges::move(*endpoints, std::back_inserter(inspection.endpoints));
    return answer->size();
}

}  // namespace
}  // namespace braid::inspect

namespace braid {

std::vector<int> inspectable_processes() {
    std::vector<int> pids = inspect::numbers_in("/proc");
    std::erase_if(pids, [](int pid) {
        return !inspect::may_ask(inspect::owner_of(pid)) || inspect::segments_of(pid).empty();
    });
    return pids;
}

Inspection inspect_process(int pid, TimeLimit timeout) {
    const Time deadline = after(std::chrono::steady_clock::now(), timeout);
    Inspection inspection;
    const uid_t owner = inspect::check_access(pid);
    std::uint64_t bytes_left = owner == geteuid() ? UINT64_MAX : inspect::max_foreign_bytes;
    for (const inspect::Request& request : inspect::ask(pid, owner)) {
        bytes_left -= inspect::await_answer(pid, request, deadline, bytes_left, inspection);
    }
    return inspection;
}

}  // namespace braid
