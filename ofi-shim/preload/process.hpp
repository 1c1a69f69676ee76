// What kind of process the preload has been loaded into.
#pragma once

#include <span>
#include <string_view>

namespace braid::ofi {

enum class Launcher {
    none,
    orte,   ///< Open MPI 4's mpirun.
    prrte,  ///< Open MPI 5's.
    hydra,  ///< MPICH's and Intel MPI's mpiexec.
    srun,
    other,  ///< Another program that starts processes on other hosts, in containers or as other users.
};

class Process {
public:
    /// Takes the array that main will get.
    explicit Process(std::span<char*> arguments);

    Launcher launcher() const { return launcher_; }
    bool is_mpirun() const { return launcher_ == Launcher::orte || launcher_ == Launcher::prrte; }

    /// A launcher's own arguments: those before the program that it starts. Empty for any other process.
    std::span<char*> options() const { return options_; }

private:
    Launcher launcher_;
    std::span<char*> options_;
};

/// "name" of "-name", "--name" or "--name=value". Empty if the word is no option.
std::string_view option_name(std::string_view word);

/// Whether the option is followed by the name and the value of an Open MPI parameter.
bool is_mca_option(std::string_view word);

/// Changes an argument before main sees it.
void replace_argument(char*& argument, std::string_view text);

}  // namespace braid::ofi
