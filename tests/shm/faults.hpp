// Limits and faults that a test imposes on its own process. Most cannot be undone, so they are for the
// processes of run_hosts().
#pragma once

#include <functional>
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

}  // namespace braid::test
