// Each header in this folder holds the options of one subcommand. Only main.cpp includes them, because
// CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <functional>
#include <map>
#include <memory>

#include "tools/launch.hpp"

namespace braid::tools {

struct Command {
    const CLI::App* parser;
    std::function<int()> run;  ///< Gives the exit status.
};

inline constexpr const char* devices_help = "A list such as shm,udp:eth0, in place of BRAID_DEVICES";

/// Accepts a number in a range, and says so in plain words otherwise.
inline CLI::Validator between(double least, double most) {
    const auto check = [=](const std::string& text) {
        char* end = nullptr;
        const double value = std::strtod(text.c_str(), &end);
        if (end != text.c_str() && *end == '\0' && value >= least && value <= most) return std::string();
        return fmt::format("'{}' is not a number from {} to {}", text, least, most);
    };
    return {check, ""};
}

/// For Option::transform(): turns a time such as 500ms into seconds, which a number alone is already.
inline CLI::Validator in_seconds() {
    const std::map<std::string, double> units = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1},   {"sec", 1},
                                                 {"m", 60},    {"min", 60},  {"h", 3600}};
    CLI::Validator convert = CLI::AsNumberWithUnit(units);
    return convert.description("");
}

/// A list of names with commas between them, in any letter case. Empty items are skipped.
inline CLI::Option* add_names(CLI::App& command, const char* flag, std::vector<std::string>& names,
                              const char* help) {
    const auto take = [&names](const std::vector<std::string>& items) {
        for (const std::string& item : items) {
            const std::string name = CLI::detail::to_lower(CLI::detail::trim_copy(item));
            if (!name.empty()) names.push_back(name);
        }
    };
    CLI::Option* option = command.add_option_function<std::vector<std::string>>(flag, take, help);
    return option->type_name("LIST")->delimiter(',')->allow_extra_args(false);
}

inline CLI::App& add_command(CLI::App& app, const char* name, const char* summary, const char* examples) {
    return *app.add_subcommand(name, summary)->footer(fmt::format("Examples:\n{}", examples));
}

/// Whatever follows the first word that is not an option is the command's own.
inline void add_command_line(CLI::App& command, CommandLine& words) {
    command.add_option("COMMAND", words, "The program and its arguments, after --")->required();
    command.positionals_at_end();
}

}  // namespace braid::tools
