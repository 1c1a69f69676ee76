// Ways for a test to interfere with its own process, and to count what it does. Most cannot be undone, so
// they are for the processes of run_hosts().
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <braid/types.hpp>

#include "driver/descriptor.hpp"

namespace braid::test {

/// From now on seccomp fails this system call with EPERM, in every thread.
void forbid(long system_call);
void forbid_attach();

/// Runs the action once, just before the process's `nth` next cross-memory call: its chunk is claimed by
/// then.
void before_attach(int nth, std::function<void()> action);

/// Whether the process stands still after a SIGSTOP.
bool is_stopped(pid_t process);

void become_user(uid_t user);
void become_nobody();

/// Moves to namespaces in which no socket exists, and each of these folders is new and empty.
void isolate(const std::vector<const char*>& folders);
std::size_t unix_sockets_named(const std::string& part);

/// This process's views of shm segments, its own included.
std::vector<Bytes> segment_mappings();
/// The memory behind the largest segment that this process has made, whoever touched it.
std::size_t largest_segment_bytes();
std::size_t count_entries(const char* path);
std::size_t open_descriptors();
/// Lifts the soft limit, which is 1,024 for an ordinary user.
void allow_many_descriptors();
/// Sets the soft limit, and returns the old one.
std::size_t limit_descriptors(std::size_t limit);
/// Leaves room for only so many more descriptors, for as long as the result lives.
std::vector<Descriptor> take_descriptors(std::size_t spare);
/// Leaves room for only so many more bytes of mappings.
void leave_address_space(std::size_t bytes);
/// Overwrites the bytes with the seed's noise.
void scribble(Bytes bytes, unsigned seed);

/// Holds what the process writes to stderr for as long as it lives.
class LogCapture {
public:
    LogCapture();
    LogCapture(const LogCapture&) = delete;
    ~LogCapture();

    /// How many lines contain this.
    std::size_t count(const std::string& part) const;

private:
    int saved_;
};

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
