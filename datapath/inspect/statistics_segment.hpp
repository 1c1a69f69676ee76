// A domain publishes its statistics in a memfd, when another process requests them by writing to a pipe.
//
// A reader reaches both through /proc/PID/fd. So the kernel checks the permission, network namespaces do not
// matter, and nothing is left when the process ends. Neither side ever waits for a lock of the other's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <braid/inspect.hpp>

#include "driver/fork.hpp"

namespace braid::inspect {

/// Changes with Label, SegmentHeader or anything in snapshot.cpp.
inline constexpr unsigned format_version = 2;

/// The name of the memfd. Every format starts it with the prefix and the version.
struct Label {
    static constexpr std::string_view prefix = "braid-stat-";

    std::uint64_t version = format_version;
    bool has_progress_thread = false;
    std::uint64_t request_pipe = 0;  ///< The pipe's descriptor, and its inode in case that number is reused.
    std::uint64_t request_pipe_inode = 0;

    std::string to_string() const;
    /// For a name of another format, only the version is filled in.
    static std::optional<Label> parse(std::string_view name);
};

/// Starts the memfd once it holds anything. The snapshot after it is complete while the two counts agree.
struct SegmentHeader {
    std::uint64_t begun = 0;
    std::uint64_t ended = 0;
    std::uint64_t size = 0;
};

class StatisticsSegment {
public:
    /// Null if the system refuses. The program then runs on, and cannot be inspected.
    static std::unique_ptr<StatisticsSegment> open(bool has_progress_thread);

    /// Readable while a request is pending.
    int request_pipe() const { return request_pipe_.get(); }
    /// Empties the pipe, and returns whether it held a request. Any thread may call it.
    bool take_requests() const;

    /// Call before gathering what end_answer() gets, so that a reader can tell it from an older answer.
    void begin_answer();
    void end_answer(const std::vector<EndpointSnapshot>& endpoints);

private:
    bool write_at(std::uint64_t offset, ConstBytes bytes) const;
    void write_header() const;

    driver::PrivateDescriptor request_pipe_;
    driver::PrivateDescriptor pipe_writer_;  ///< A pipe with no writer would be readable for ever.
    driver::PrivateDescriptor memory_;
    SegmentHeader header_;
};

}  // namespace braid::inspect
