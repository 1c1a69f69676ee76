// The asking side of board.hpp.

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

#include "datapath/inspect/board.hpp"
#include "datapath/inspect/snapshot.hpp"
#include "driver/descriptor.hpp"
#include "driver/text.hpp"
#include "driver/time.hpp"

namespace braid::inspect {
namespace {

constexpr Duration look_interval = std::chrono::milliseconds(2);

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

/// A descriptor of another process, and what it was seen to be.
struct Foreign {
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

struct Sighting {
    Foreign memory;
    Label label;
};

std::vector<Sighting> boards_of(int pid) {
    constexpr std::string_view memfd = "/memfd:";
    std::vector<Sighting> boards;
    for (const int number : numbers_in(fmt::format("/proc/{}/fd", pid))) {
        Foreign file{.link = fmt::format("/proc/{}/fd/{}", pid, number)};
        file.target = target_of(file.link);
        if (!file.target.starts_with(memfd)) continue;
        const auto label =
            Label::parse(split(std::string_view(file.target).substr(memfd.size()), ' ').front());
        if (label) boards.push_back({std::move(file), *label});
    }
    return boards;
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

/// Why there is no use in waiting for the process. Empty if there is.
std::string_view why_it_cannot_answer(int pid) {
    const char state = state_of(pid);
    if (state == 'T') return "it is stopped; `kill -CONT` lets it go on";
    if (state == 't') return "it is stopped in a debugger";
    if (state == 'X' || state == 'Z') return "it has ended";
    return {};
}

class Question {
public:
    Question(int pid, const Sighting& board) : label_(board.label), memory_(board.memory.open(O_RDONLY)) {
        last_begun_ = heading().begun;
        const Foreign pipe{fmt::format("/proc/{}/fd/{}", pid, label_.doorbell),
                           fmt::format("pipe:[{}]", label_.doorbell_inode)};
        // Being a reader too rules out SIGPIPE. A full pipe has been rung already.
        const Descriptor doorbell = pipe.open(O_RDWR | O_NONBLOCK);
        is_asked_ = memory_ && doorbell && (write(doorbell.get(), "?", 1) == 1 || errno == EAGAIN);
    }

    /// Nothing, until there is a whole snapshot that was begun after the question.
    std::optional<std::vector<std::byte>> answer() const {
        const Heading before = heading();
        if (before.ended <= last_begun_ || before.ended != before.begun) return std::nullopt;
        struct stat file{};
        fstat(memory_.get(), &file);
        std::vector<std::byte> bytes(std::min<std::uint64_t>(before.size, file.st_size));
        const ssize_t length = pread(memory_.get(), bytes.data(), bytes.size(), sizeof(Heading));
        const Heading now = heading();
        if (length < 0 || now.begun != before.begun || now.size != before.size) return std::nullopt;
        return bytes;
    }

    bool is_asked() const { return is_asked_; }

    std::string_view why_silent() const {
        if (!is_asked_) return "it has just closed a domain, or will not let this process ring it";
        if (label_.has_keeper) return "it did not answer in time";
        return "with BRAID_PROGRESS=manual it answers only while it waits in a call of Braid";
    }

private:
    Heading heading() const {
        Heading heading;
        return pread(memory_.get(), &heading, sizeof heading, 0) == sizeof heading ? heading : Heading{};
    }

    Label label_;
    Descriptor memory_;
    std::uint64_t last_begun_ = 0;
    bool is_asked_ = false;
};

[[noreturn]] void refuse(Status status, int pid, const std::string& why) {
    throw Error(status, fmt::format("process {} {}", pid, why));
}

std::vector<Question> ask(int pid) {
    const std::optional<uid_t> owner = owner_of(pid);
    if (!owner) refuse(Status::invalid_argument, pid, "does not exist");
    if (*owner != geteuid()) {
        refuse(Status::access_denied, pid, fmt::format("belongs to user {}; only that user may ask", *owner));
    }
    if (faccessat(AT_FDCWD, fmt::format("/proc/{}/fd", pid).c_str(), R_OK, AT_EACCESS) != 0) {
        refuse(Status::access_denied, pid,
               "hides its descriptors, as one that has changed its privileges does");
    }

    std::vector<Question> questions;
    for (const Sighting& board : boards_of(pid)) {
        if (board.label.version != format_version) {
            refuse(Status::unsupported, pid,
                   fmt::format("has statistics of format {}, not {}; ask with its own release of Braid",
                               board.label.version, format_version));
        }
        questions.emplace_back(pid, board);
    }
    if (questions.empty()) refuse(Status::invalid_argument, pid, "has no Braid endpoint");
    return questions;
}

void await_answer(int pid, const Question& question, Time deadline, Inspection& inspection) {
    std::optional<std::vector<std::byte>> answer;
    while (!(answer = question.answer())) {
        const std::string_view obstacle = why_it_cannot_answer(pid);
        if (!obstacle.empty() || !question.is_asked() || std::chrono::steady_clock::now() >= deadline) {
            inspection.silence = obstacle.empty() ? question.why_silent() : obstacle;
            return;
        }
        std::this_thread::sleep_for(look_interval);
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
    std::erase_if(
        pids, [](int pid) { return inspect::owner_of(pid) != geteuid() || inspect::boards_of(pid).empty(); });
    return pids;
}

Inspection inspect_process(int pid, Timeout timeout) {
    const Time deadline = after(std::chrono::steady_clock::now(), timeout);
    Inspection inspection;
    for (const inspect::Question& question : inspect::ask(pid)) {
        inspect::await_answer(pid, question, deadline, inspection);
    }
    return inspection;
}

}  // namespace braid
