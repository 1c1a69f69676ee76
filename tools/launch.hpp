// Running another program with one of Braid's libraries preloaded.
#pragma once

#include <string>
#include <vector>

namespace braid::tools {

using CommandLine = std::vector<std::string>;

/// Finds a library beside libbraid, where it is installed, or in its folder of the build tree. Throws,
/// naming the Meson feature that builds it.
std::string find_library(const std::string& file, const std::string& folder, const std::string& feature);

/// After what LD_PRELOAD holds already, since a sanitizer's runtime must come first.
void add_to_preload(const std::string& library);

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
