// Starting other processes.
#pragma once

#include <string>
#include <vector>

namespace braid::tools {

using CommandLine = std::vector<std::string>;

/// Replaces this process with the command. If it cannot, calls `on_failure`, says why and exits as a shell
/// would.
[[noreturn]] void replace_with(const CommandLine& command, void (*on_failure)() = nullptr);

/// Runs the command, passes signals on to it, and returns its status as a shell would.
int run_and_wait(const CommandLine& command);

/// Replaces the name and the arguments that ps, pidof and pgrep see.
void rename_process(const char* name);

/// Like fork, but the child ends when its parent does. Throws.
int fork_dependent();

}  // namespace braid::tools
