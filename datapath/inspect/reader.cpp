// The requesting side of statistics_segment.hpp.

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <fstream>
#include <thread>

#include "datapath/inspect/snapshot.hpp"
#include "datapath/inspect/statistics_segment.hpp"
#include "driver/descriptor.hpp"
#include "driver/text.hpp"
#include "driver/time.hpp"

namespace braid::inspect {
namespace {

constexpr Duration poll_interval = std::chrono::milliseconds(2);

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

std::string target_of(const std::string& link) {
    std::array<char, PATH_MAX> target{};
    const ssize_t length = readlink(link.c_str(), target.data(), target.size());
    return length < 0 ? std::string() : std::string(target.data(), length);
}

/// A descriptor of another process, and the file that its link in /proc named.
struct ForeignDescriptor {
    std::string link;
    std::string target;

    /// The process may have given the number to another file since. That one must not even be opened.
    Descriptor open(int flags) const {
        const Descriptor pinned(::open(link.c_str(), O_PATH | O_CLOEXEC));
        const std::string own_link = fmt::format("/proc/self/fd/{}", pinned.get());
        if (!pinned || target_of(own_link) != target) return {};
        return Descriptor(::open(own_link.c_str(), flags | O_CLOEXEC));
    }
};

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

class Request {
public:
    Request(int pid, const FoundSegment& segment)
        : label_(segment.label), memory_(segment.memory.open(O_RDONLY)) {
        last_begun_ = header().begun;
        const ForeignDescriptor pipe{fmt::format("/proc/{}/fd/{}", pid, label_.request_pipe),
                                     fmt::format("pipe:[{}]", label_.request_pipe_inode)};
        // Being a reader too rules out SIGPIPE. A full pipe holds a request already.
        const Descriptor request_pipe = pipe.open(O_RDWR | O_NONBLOCK);
        is_asked_ = memory_ && request_pipe && (write(request_pipe.get(), "?", 1) == 1 || errno == EAGAIN);
    }

    /// Nothing, until there is a complete snapshot that was begun after the request.
    std::optional<std::vector<std::byte>> answer() const {
        const SegmentHeader before = header();
        if (before.ended <= last_begun_ || before.ended != before.begun) return std::nullopt;
        struct stat file{};
        fstat(memory_.get(), &file);
        std::vector<std::byte> bytes(std::min<std::uint64_t>(before.size, file.st_size));
        const ssize_t length = pread(memory_.get(), bytes.data(), bytes.size(), sizeof(SegmentHeader));
        const SegmentHeader now = header();
        if (length < 0 || now.begun != before.begun || now.size != before.size) return std::nullopt;
        return bytes;
    }

    bool is_asked() const { return is_asked_; }

    std::string_view why_silent() const {
        if (!is_asked_) return "it has just closed a domain, or will not let this process ask it";
        if (label_.has_progress_thread) return "it did not answer in time";
        return "with BRAID_PROGRESS=manual it answers only while it waits in a call of Braid";
    }

private:
    SegmentHeader header() const {
        SegmentHeader header;
        return pread(memory_.get(), &header, sizeof header, 0) == sizeof header ? header : SegmentHeader{};
    }

    Label label_;
    Descriptor memory_;
    std::uint64_t last_begun_ = 0;
    bool is_asked_ = false;
};

[[noreturn]] void refuse(Status status, int pid, const std::string& why) {
    throw Error(status, fmt::format("process {} {}", pid, why));
}

std::vector<Request> ask(int pid) {
    const std::optional<uid_t> owner = owner_of(pid);
    if (!owner) refuse(Status::invalid_argument, pid, "does not exist");
    if (*owner != geteuid()) {
        refuse(Status::access_denied, pid, fmt::format("belongs to user {}; only that user may ask", *owner));
    }
    if (faccessat(AT_FDCWD, fmt::format("/proc/{}/fd", pid).c_str(), R_OK, AT_EACCESS) != 0) {
        refuse(Status::access_denied, pid,
               "hides its descriptors, as one that has changed its privileges does");
    }

    std::vector<Request> requests;
    for (const FoundSegment& segment : segments_of(pid)) {
        if (segment.label.version != format_version) {
            refuse(Status::unsupported, pid,
                   fmt::format("has statistics of format {}, not {}; ask with its own release of Braid",
                               segment.label.version, format_version));
        }
        requests.emplace_back(pid, segment);
    }
    if (requests.empty()) refuse(Status::invalid_argument, pid, "has no Braid endpoint");
    return requests;
}

void await_answer(int pid, const Request& request, Time deadline, Inspection& inspection) {
    std::optional<std::vector<std::byte>> answer;
    while (!(answer = request.answer())) {
        const std::string_view obstacle = why_it_cannot_answer(pid);
        if (!obstacle.empty() || !request.is_asked() || std::chrono::steady_clock::now() >= deadline) {
            inspection.silence = obstacle.empty() ? request.why_silent() : obstacle;
            return;
        }
        std::this_thread::sleep_for(poll_interval);
    }
    auto endpoints = decode(*answer);
    if (!endpoints) refuse(Status::protocol_error, pid, "gave statistics that cannot be read");
    std::ranges::move(*endpoints, std::back_inserter(inspection.endpoints));
}

}  // namespace
}  // namespace braid::inspect

namespace braid {

std::vector<int> inspectable_processes() {
    std::vector<int> pids = inspect::numbers_in("/proc");
    std::erase_if(pids, [](int pid) {
        return inspect::owner_of(pid) != geteuid() || inspect::segments_of(pid).empty();
    });
    return pids;
}

Inspection inspect_process(int pid, Timeout timeout) {
    const Time deadline = after(std::chrono::steady_clock::now(), timeout);
    Inspection inspection;
    for (const inspect::Request& request : inspect::ask(pid)) {
        inspect::await_answer(pid, request, deadline, inspection);
    }
    return inspection;
}

}  // namespace braid
