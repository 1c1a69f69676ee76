// Where a domain leaves its statistics for another process: a memfd, with a pipe as its doorbell.
//
// A reader reaches both through /proc/PID/fd. So the kernel decides who may, network namespaces are no
// obstacle, and nothing is left when the process ends. Neither side ever waits for a lock of the other's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <braid/inspect.hpp>

#include "driver/fork.hpp"

namespace braid::inspect {

/// Changes with Label, Heading or anything in snapshot.cpp.
inline constexpr unsigned format_version = 1;

/// The name of the memfd. Every format starts it with the prefix and the version.
struct Label {
    static constexpr std::string_view prefix = "braid-stat-";

    std::uint64_t version = format_version;
    bool has_keeper = false;
    std::uint64_t doorbell = 0;  ///< The pipe's descriptor, and its inode in case that number is reused.
    std::uint64_t doorbell_inode = 0;

    std::string to_string() const;
    /// Of another format, it gives the version alone.
    static std::optional<Label> parse(std::string_view name);
};

/// Starts the memfd once it holds anything. The snapshot that follows is whole while the two counts agree.
struct Heading {
    std::uint64_t begun = 0;
    std::uint64_t ended = 0;
    std::uint64_t size = 0;
};

class Board {
public:
    /// Null if the system refuses. The program is then not to be inspected, and runs on.
    static std::unique_ptr<Board> open(bool has_keeper);

    /// Readable when somebody has asked.
    int doorbell() const { return doorbell_.get(); }
    /// Silences the doorbell, and returns whether it had rung. Any thread may call it.
    bool take_questions() const;

    /// Call before gathering what end_answer() gets, so that a reader can tell it from an older answer.
    void begin_answer();
    void end_answer(const std::vector<EndpointSnapshot>& endpoints);

private:
    bool write_at(std::uint64_t offset, ConstBytes bytes) const;
    void write_heading() const;

    driver::PrivateDescriptor doorbell_;
    driver::PrivateDescriptor button_;  ///< A pipe with no writer would be readable for ever.
    driver::PrivateDescriptor memory_;
    Heading heading_;
};

}  // namespace braid::inspect
