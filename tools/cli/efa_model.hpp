#pragma once

#include "tools/cli/command.hpp"
#include "tools/efa_model.hpp"

namespace braid::tools {

inline Command add_efa_model(CLI::App& app) {
    const auto given = std::make_shared<EfaModelOptions>();
    EfaModelOptions& options = *given;
    CLI::App& command = add_command(
        app, "efa-model", "Run a program on a model of AWS's EFA device; fail if it breaks a rule",
        "  braid efa-model -- ibv_devinfo\n"
        "  braid efa-model --seed 7 --counters -- braid perf --devices efa:efa_0\n"
        "  braid efa-model --devices 32 --nodes 2 --gpus 8 -- braid info\n"
        "  braid efa-model --host 1 --caps no-write --require rdma_reads -- ./my_program");
    const auto add_setting = [&](const char* flag, const char* type, const char* variable, const char* help) {
        command.add_option(flag, options.settings[variable], help)->type_name(type);
    };
    add_setting("--host", "N", "EFA_MODEL_HOST", "Which host this is, from 0 to 1023 (0)");
    add_setting("--devices", "N", "EFA_MODEL_DEVICES", "How many EFA devices it has, up to 32 (1)");
    add_setting("--nodes", "N", "EFA_MODEL_NODES", "How many NUMA nodes they are spread over (1)");
    add_setting("--gpus", "N", "EFA_MODEL_GPUS", "Add up to 16 GPUs, with a stand-in for the CUDA driver");
    add_setting("--zone", "LIST", "EFA_MODEL_ZONE",
                "The zone of all devices, or of each; zones do not reach each other (0)");
    add_setting("--generation", "LIST", "EFA_MODEL_GENERATION",
                "The generation of all devices, or of each, from 0 to 3 (1)");
    add_setting("--fabric", "NAME", "EFA_MODEL_FABRIC", "Only hosts on one fabric reach each other");
    add_setting("--seed", "N", "EFA_MODEL_SEED", "Seeds the faults; alone it means --faults hostile");
    add_setting("--faults", "LIST", "EFA_MODEL_FAULTS",
                "Such as hostile, or reorder=100,loss=5 (per thousand)");
    add_setting("--caps", "LIST", "EFA_MODEL_CAPS",
                "Capabilities to add or take away, such as no-read,no-write");
    add_setting("--limits", "LIST", "EFA_MODEL_LIMITS", "Such as qp=4,ah=16,memlock=65536");
    add_setting("--dump", "FILE", "EFA_MODEL_DUMP", "Append each descriptor that the device consumes");
    add_names(command, "--require", options.required, "Fail unless these counters rise");
    add_names(command, "--forbid", options.forbidden, "Fail if these counters rise");
    command.add_flag("--counters", options.counters, "Print the counters to standard error at the end");
    command.add_flag("--json", options.json, "Print them as JSON");
    command.add_option("--output", options.output, "Print them to this file")->type_name("FILE");
    add_command_line(command, options.command);
    return {&command, [given] { return run_on_efa_model(*given); }};
}

}  // namespace braid::tools
