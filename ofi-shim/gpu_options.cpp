#include "ofi-shim/gpu_options.hpp"

#include <dlfcn.h>

#include <string>

#include "ofi-shim/errors.hpp"
#include "ofi-shim/names.hpp"

namespace braid::ofi {
namespace {

/// FI_HMEM_DISABLE_P2P, with the spellings that libfabric takes.
bool is_peer_to_peer_disabled() {
    std::string_view rest = variable("FI_HMEM_DISABLE_P2P");
    const std::string typed(rest);
    const std::string_view word = take_item(rest, " \t\r\n");
    if (word.empty()) return false;
    const bool is_on = mentions("1,on,yes,true", word);
    if ((!is_on && !mentions("0,off,no,false", word)) || !take_item(rest, " \t\r\n").empty()) {
        throw Refusal(FI_EINVAL, "FI_HMEM_DISABLE_P2P is '" + typed + "', and must be 0 or 1");
    }
    return is_on;
}

GpuPath need_of(const GpuOptions::Values& values) noexcept {
    if (values.needs_nic()) return GpuPath::direct;
    return values.peer_to_peer == FI_HMEM_P2P_DISABLED ? GpuPath::staged : GpuPath::automatic;
}

}  // namespace

bool is_cuda_loaded() noexcept {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver != nullptr) dlclose(driver);
    return driver != nullptr;
}

GpuPolicy::GpuPolicy(const Settings& settings, braid::Domain& main, Shards& shards)
    : main_(main), shards_(shards), configured_(settings.gpu_path), current_(settings.gpu_path) {}

void GpuPolicy::enable() {
    const std::lock_guard lock(mutex_);
    if (is_enabled_) return;
    if (is_peer_to_peer_disabled()) {
        require(configured_ != GpuPath::direct, FI_EINVAL,
                "FI_HMEM_DISABLE_P2P contradicts BRAID_GPU_PATH=direct; unset one of them");
        apply(GpuPath::staged);
        configured_ = GpuPath::staged;
    }
    is_enabled_ = true;
}

const char* GpuPolicy::replace_need(GpuPath before, GpuPath after) {
    const std::lock_guard lock(mutex_);
    const int others = needs_ - (before != GpuPath::automatic ? 1 : 0);
    if (after == GpuPath::automatic) {
        if (others == 0) apply(configured_);
        needs_ = others;
        return nullptr;
    }
    if (after != current_ && configured_ != GpuPath::automatic) {
        return configured_ == GpuPath::direct
                   ? "BRAID_GPU_PATH is direct"
                   : "BRAID_GPU_PATH or FI_HMEM_DISABLE_P2P says to stage, which takes CUDA calls";
    }
    if (after != current_ && others > 0) {
        return current_ == GpuPath::direct
                   ? "another endpoint of the domain requires peer-to-peer access, or forbids CUDA calls"
                   : "another endpoint of the domain has disabled peer-to-peer access";
    }
    apply(after);
    needs_ = others + 1;
    return nullptr;
}

void GpuPolicy::apply(GpuPath path) {
    if (path == current_) return;
    main_.set_gpu_path(path);
    try {
        shards_.set_gpu_path(path);
    } catch (...) {
        main_.set_gpu_path(current_);
        shards_.set_gpu_path(current_);
        throw;
    }
    current_ = path;
}

GpuOptions::~GpuOptions() {
    try {
        set({});
    } catch (...) {
        report_exception();
    }
}

const char* GpuOptions::set(const Values& wanted) {
    if (wanted.needs_nic() && policy_ == nullptr) return "the endpoint's caps have no FI_HMEM";
    if (wanted.needs_nic() && wanted.peer_to_peer == FI_HMEM_P2P_DISABLED) {
        return "with neither CUDA calls nor peer-to-peer access, nothing can reach GPU memory";
    }
    if (policy_ != nullptr) {
        if (const char* obstacle = policy_->replace_need(need_of(values_), need_of(wanted))) return obstacle;
    }
    values_ = wanted;
    return nullptr;
}

}  // namespace braid::ofi
