#include "tools/efa_model.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "tools/json.hpp"
#include "tools/preload.hpp"

namespace braid::tools {
namespace {

using Counters = std::vector<ModelCounter>;

/// A model's library, loaded here only to be asked about its settings and counters.
class Model {
public:
    struct Names {
        /// Of the library's functions.
        std::string prefix;
        /// The function that gives a counter's value over all processes.
        std::string total;
        /// What this command puts before the names of its counters.
        std::string label;
    };

    Model(const std::string& path, Names names)
        : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), names_(std::move(names)) {
        if (!library_) throw std::runtime_error(dlerror());
        if (const char* problem = function<const char*()>("check_settings")())
            throw std::runtime_error(problem);
    }

    void add_counters_to(Counters& counters) const {
        const auto name_of = function<const char*(unsigned)>("counter_name");
        const auto value_of = function<std::uint64_t(const char*)>(names_.total);
        for (unsigned index = 0; const char* name = name_of(index); ++index) {
            counters.push_back({names_.label + name, value_of(name)});
            if (counters.back().value == UINT64_MAX)
                throw std::runtime_error("cannot read the model's counters");
        }
    }

private:
    template <class Signature>
    Signature* function(const std::string& name) const {
        void* address = dlsym(library_, (names_.prefix + name).c_str());
        if (!address) throw std::runtime_error(dlerror());
        return reinterpret_cast<Signature*>(address);
    }

    void* library_;
    Names names_;
};

Counters counters_of(const std::vector<Model>& models) {
    Counters counters;
    for (const Model& model : models) model.add_counters_to(counters);
    return counters;
}

std::string variable_or_empty(const char* variable) {
    const char* value = std::getenv(variable);
    return value ? value : "";
}

/// Gives the command's processes one set of counters, in a file that ends with this process.
void share_counters(const char* variable) {
    if (!variable_or_empty(variable).empty()) return;
    const int file = memfd_create("model-counters", MFD_CLOEXEC);
    if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot make the counters' file");
    setenv(variable, fmt::format("/proc/{}/fd/{}", getpid(), file).c_str(), 1);
}

/// Makes the command load the stand-in in place of the CUDA driver.
Model use_gpu_model(const std::string& gpus) {
    // Never beside libbraid itself, where the real driver may be.
    const std::string library = find_library("gpu-model/libcuda.so.1", "braid", "efa");
    const std::string folder = library.substr(0, library.rfind('/'));
    if (folder.find_first_of(":;") != std::string::npos) {
        throw std::runtime_error(
            fmt::format("cannot load {}: move it to a path with no colon or semicolon", library));
    }
    const std::string path = variable_or_empty("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH", (path.empty() ? folder : folder + ":" + path).c_str(), 1);
    // Of two values for one setting, the later counts.
    const std::string settings = variable_or_empty("GPU_MODEL");
    setenv("GPU_MODEL", fmt::format("{}{}gpus={}", settings, settings.empty() ? "" : ",", gpus).c_str(), 1);
    share_counters("GPU_MODEL_COUNTERS");
    return {library, {"gpu_model_", "total", "gpu_"}};
}

std::uint64_t value_of(const Counters& counters, const std::string& name) {
    const auto found = std::ranges::find(counters, name, &ModelCounter::name);
    if (found != counters.end()) return found->value;
    std::string names;
    for (const ModelCounter& counter : counters) names += (names.empty() ? "" : ", ") + counter.name;
    throw std::runtime_error(fmt::format("the model has no counter '{}'; it has {}", name, names));
}

std::string to_text(const Counters& counters) {
    std::string text;
    for (const auto& [name, value] : counters) {
        if (value > 0 || name.ends_with("breaches")) text += fmt::format("{:<26} {:>14}\n", name, value);
    }
    return text;
}

/// Prints each --require or --forbid that is not met, and returns whether all are.
bool meets_demands(const Counters& counters, const EfaModelOptions& options) {
    bool met = true;
    for (const std::string& name : options.required) {
        if (value_of(counters, name) > 0) continue;
        fmt::print(stderr, "braid: the counter {} is required, and is 0\n", name);
        met = false;
    }
    for (const std::string& name : options.forbidden) {
        if (value_of(counters, name) == 0) continue;
        fmt::print(stderr, "braid: the counter {} is forbidden, and is {}\n", name, value_of(counters, name));
        met = false;
    }
    return met;
}

}  // namespace

int run_on_efa_model(const EfaModelOptions& options) {
    const std::string library = find_library("libbraid-efa-model.so", "efa-model", "efa");
    for (const auto& [variable, value] : options.settings) {
        if (!value.empty()) setenv(variable.c_str(), value.c_str(), 1);
    }
    share_counters("EFA_MODEL_COUNTERS");

    // Everything that can be wrong with the options is found before the command runs.
    std::vector<Model> models{{library, {"efa_model_", "counter", ""}}};
    const std::string gpus = variable_or_empty("EFA_MODEL_GPUS");
    if (!gpus.empty()) models.push_back(use_gpu_model(gpus));
    const Counters before = counters_of(models);
    for (const std::string& name : options.required) value_of(before, name);
    for (const std::string& name : options.forbidden) value_of(before, name);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
        options.output.empty() ? nullptr : std::fopen(options.output.c_str(), "we"), std::fclose);
    if (!file && !options.output.empty()) {
        throw std::system_error(errno, std::generic_category(), "cannot write " + options.output);
    }

    add_to_preload(library);
    const int status = run_and_wait(options.command);

    Counters counters = counters_of(models);
    for (std::size_t i = 0; i < counters.size(); ++i) {
        // A gauge may have fallen.
        counters[i].value -= std::min(counters[i].value, before[i].value);
    }
    if (options.counters || options.json || file) {
        fmt::print(file ? file.get() : stderr, "{}", options.json ? to_json(counters) : to_text(counters));
    }
    if (const std::uint64_t breaches = value_of(counters, "breaches")) {
        fmt::print(stderr, "braid: the EFA model saw its rules breached {} time(s)\n", breaches);
        return 1;
    }
    if (const std::uint64_t breaches = gpus.empty() ? 0 : value_of(counters, "gpu_breaches")) {
        fmt::print(stderr, "braid: the GPU model saw its rules breached {} time(s)\n", breaches);
        return 1;
    }
    if (status != 0) return status;
    return meets_demands(counters, options) ? 0 : 1;
}

}  // namespace braid::tools
