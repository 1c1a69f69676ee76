#pragma once

#include "tools/cli/command.hpp"
#include "tools/info.hpp"

namespace braid::tools {

inline Command add_info(CLI::App& app) {
    const auto given = std::make_shared<InfoOptions>();
    InfoOptions& options = *given;
    CLI::App& command = add_command(app, "info", "Show this host's devices, and which Braid chooses and why",
                                    "  braid info\n"
                                    "  braid info --devices udp:lo --json");
    command.add_option("--devices", options.devices, devices_help)->type_name("LIST");
    command.add_flag("--json", options.json, "Print JSON");
    return {&command, [given] {
                show_info(*given);
                return 0;
            }};
}

}  // namespace braid::tools
