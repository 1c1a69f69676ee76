// Running a command as a child, so that the caller sees no difference from running it directly.
#pragma once

#include <functional>

namespace braid::tools {

/// Calls `become_command` in a child. Returns the command's status as waitpid gives it. Meanwhile the command
/// gets each signal that this process gets, once, and this process stops when job control stops the command.
/// Standard input and output are left to the command, and signals stay blocked afterwards.
int run_in_foreground(const std::function<void()>& become_command);

/// Ends this process by the signal, with no core dump.
[[noreturn]] void die_by(int signal);

}  // namespace braid::tools
