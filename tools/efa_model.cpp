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

namespace braid::tools {
namespace {

using Counters = std::vector<ModelCounter>;

/// The model's library, loaded here only to be asked about its settings and counters.
class Model {
public:
    explicit Model(const std::string& path) : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        if (!library_) throw std::runtime_error(dlerror());
    }

    void check_settings() const {
        if (const char* problem = function<const char*()>("efa_model_check_settings")()) {
            throw std::runtime_error(problem);
        }
    }

    Counters counters() const {
        const auto name_of = function<const char*(unsigned)>("efa_model_counter_name");
        const auto value_of = function<std::uint64_t(const char*)>("efa_model_counter");
        Counters counters;
        while (const char* name = name_of(counters.size())) {
            counters.push_back({name, value_of(name)});
            if (counters.back().value == UINT64_MAX)
                throw std::runtime_error("cannot read the model's counters");
        }
        return counters;
    }

private:
    template <class Signature>
    Signature* function(const char* name) const {
        void* address = dlsym(library_, name);
        if (!address) throw std::runtime_error(dlerror());
        return reinterpret_cast<Signature*>(address);
    }

    void* library_;
};

/// Gives the command's processes one set of counters, in a file that ends with this process.
void share_counters() {
    const char* chosen = std::getenv("EFA_MODEL_COUNTERS");
    if (chosen && *chosen) return;
    const int file = memfd_create("efa-model-counters", MFD_CLOEXEC);
    if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot make the counters' file");
    setenv("EFA_MODEL_COUNTERS", fmt::format("/proc/{}/fd/{}", getpid(), file).c_str(), 1);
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
        if (value > 0 || name == "breaches") text += fmt::format("{:<26} {:>14}\n", name, value);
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
    share_counters();

    // Everything that can be wrong with the options is found before the command runs.
    const Model model(library);
    model.check_settings();
    const Counters before = model.counters();
    for (const std::string& name : options.required) value_of(before, name);
    for (const std::string& name : options.forbidden) value_of(before, name);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
        options.output.empty() ? nullptr : std::fopen(options.output.c_str(), "we"), std::fclose);
    if (!file && !options.output.empty()) {
        throw std::system_error(errno, std::generic_category(), "cannot write " + options.output);
    }

    add_to_preload(library);
    const int status = run_and_wait(options.command);

    Counters counters = model.counters();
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
    if (status != 0) return status;
    return meets_demands(counters, options) ? 0 : 1;
}

}  // namespace braid::tools
