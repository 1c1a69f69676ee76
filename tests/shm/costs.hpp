// Counts what a process holds, and the system calls and instructions that its work takes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <braid/types.hpp>

namespace braid::test {

/// This process's views of shm segments, its own included.
std::vector<Bytes> segment_mappings();
/// The memory behind the largest segment that this process has made, whoever touched it.
std::size_t largest_segment_bytes();
std::size_t count_entries(const char* path);
std::size_t open_descriptors();
std::size_t unix_sockets_named(const std::string& part);

/// Counts the system calls of the thread that makes it, for the rest of that thread's life.
class SystemCalls {
public:
    /// By system call number.
    using Counts = std::map<long, std::size_t>;

    SystemCalls();

    Counts during(const std::function<void()>& work);

private:
    struct Listener;
    std::shared_ptr<Listener> listener_;
};

using Work = std::function<void()>;
/// Single-steps a forked child. That runs `prepare`, which passes the work to be measured to its argument.
/// Returns the instructions of each of `repeats` calls of that work.
std::vector<std::size_t> count_instructions(int repeats,
                                            const std::function<void(std::function<void(Work)>)>& prepare);

}  // namespace braid::test
