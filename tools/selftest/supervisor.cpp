// side <-> supervisor <-> supervisor <-> side
//
// A supervisor opens no endpoint. It forwards all records of its side, and gives its side the other's values
// and failures.

#include "tools/selftest/supervisor.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "tools/launch.hpp"
#include "tools/text.hpp"

namespace braid::tools::selftest {
namespace {

using Kind = Record::Kind;

constexpr std::size_t log_lines_kept = 12;

/// The process of one side.
class Worker {
public:
    Worker(const Check& check, const Setup& setup) : Worker(check, setup, ControlChannel::make_pair()) {}

    ControlChannel& channel() { return channel_; }

    /// Says how it ended. One that is stuck in the kernel even after SIGKILL is left behind.
    std::string stop() const {
        // A process closes its channel only as it dies, so this does not change the status of one that has.
        kill(pid_, SIGKILL);
        int status = 0;
        for (const auto end = Clock::now() + grace; waitpid(pid_, &status, WNOHANG) == 0;) {
            if (Clock::now() >= end) return "its process does not end; see dmesg";
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        if (WIFSIGNALED(status)) return fmt::format("its process died: {}", strsignal(WTERMSIG(status)));
        return fmt::format("its process exited with {}", WEXITSTATUS(status));
    }

    /// The start of what it wrote to standard error, where a fault's first cause is.
    std::vector<std::string> log() const {
        std::string text(4096, '\0');
        text.resize(std::max<ssize_t>(pread(log_.get(), text.data(), text.size(), 0), 0));
        std::istringstream stream(text);
        std::vector<std::string> lines;
        for (std::string line; lines.size() < log_lines_kept && std::getline(stream, line);)
            lines.push_back(line);
        return lines;
    }

private:
    Worker(const Check& check, const Setup& setup, std::pair<ControlChannel, ControlChannel> ends)
        : channel_(std::move(ends.first)),
          log_(memfd_create("braid-log", MFD_CLOEXEC)),
          pid_(fork_dependent()) {
        if (pid_ != 0) return;
        dup2(log_.get(), STDERR_FILENO);
        if (!log_enabled(LogLevel::info)) set_log_level(LogLevel::info);
        Side::run(check, setup, ends.second);
    }

    ControlChannel channel_;
    Descriptor log_;
    int pid_;
};

void note(const Record& record, Outcome& outcome) {
    if (record.kind == Kind::failure && outcome.failure.empty()) {
        outcome.failure = record.text.empty() ? "it gave no cause" : record.text;
    } else if (record.kind == Kind::skip) {
        outcome.obstacle = record.text;
    } else if (record.kind == Kind::log) {
        outcome.log.push_back(record.text);
    } else if (record.kind == Kind::count) {
        std::string device;
        std::string name;
        std::uint64_t value = 0;
        if (std::istringstream(record.text) >> device >> name >> value)
            outcome.counters[device][name] += value;
    }
}

class Supervisor {
public:
    Supervisor(const Setup& setup, ControlChannel& partner, Result& result)
        : partner_(partner),
          result_(result),
          worker_(result.check, setup),
          deadline_(Clock::now() + setup.limit + grace) {}

    bool run() {
        while (!worker_has_ended_ && Clock::now() < deadline_) {
            const bool heard_worker = hear_worker();
            const std::optional<Record> record = partner_has_ended_ ? std::nullopt : partner_.take();
            if (record) hear_partner(*record);
            if (!heard_worker && !record)
                ControlChannel::await({&worker_.channel(), partner_has_ended_ ? nullptr : &partner_},
                                      deadline_);
        }
        const std::string ending = worker_.stop();
        if (!worker_has_ended_) report({Kind::failure, "it hung past its time limit, and was killed"});
        if (!worker_has_passed_) report({Kind::failure, ending});
        for (const std::string& line : worker_.log()) report({Kind::log, printable(line)});
        partner_.send({Kind::end});

        while (!partner_has_ended_) hear_partner(partner_.receive(deadline_ + 2 * grace));
        return !partner_is_lost_;
    }

private:
    void report(const Record& record) {
        note(record, result_.local);
        partner_.send(record);
    }

    bool hear_worker() {
        const std::optional<Record> record = worker_.channel().take();
        if (!record) return false;
        if (record->kind == Kind::success) worker_has_passed_ = true;
        worker_has_ended_ = record->kind == Kind::closed;
        if (!worker_has_ended_) report(*record);
        return true;
    }

    void hear_partner(Record record) {
        partner_is_lost_ = record.kind == Kind::closed;
        partner_has_ended_ = record.kind == Kind::end || partner_is_lost_;
        if (partner_is_lost_) record = {Kind::failure, "the control connection to it was lost"};
        note(record, result_.peer);
        if (record.kind == Kind::word || record.kind == Kind::failure) worker_.channel().send(record);
    }

    ControlChannel& partner_;
    Result& result_;
    Worker worker_;
    Clock::time_point deadline_;
    bool worker_has_passed_ = false;
    bool worker_has_ended_ = false;
    bool partner_has_ended_ = false;
    bool partner_is_lost_ = false;
};

}  // namespace

bool supervise(const Setup& setup, ControlChannel& partner, Result& result) {
    const auto start = Clock::now();
    const bool has_partner = Supervisor(setup, partner, result).run();
    result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (!result.failed()) {
        if (!result.peer.obstacle.empty()) result.skipped_because = "At the peer, " + result.peer.obstacle;
        if (!result.local.obstacle.empty()) result.skipped_because = "Here, " + result.local.obstacle;
    }
    return has_partner;
}

}  // namespace braid::tools::selftest
