// For tests that run in one process on the device model, which on-model preloads.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "driver/driver.hpp"
#include "tests/link/rig.hpp"
#include "tests/support/efa_model.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/pattern.hpp"

namespace braid::driver::efa {

using test::mentions;
using test::model_counter;

/// Sets EFA_MODEL_`name` for the devices that are opened while it lives.
class ModelSetting {
public:
    ModelSetting(const std::string& name, const std::string& value);
    ModelSetting(const ModelSetting&) = delete;
    ModelSetting& operator=(const ModelSetting&) = delete;
    ~ModelSetting();

private:
    std::string variable_;
    std::optional<std::string> before_;
};

/// How much one of the model's counters has grown since this was made.
class Growth {
public:
    explicit Growth(const char* name) : name_(name), start_(model_counter(name)) {}
    std::uint64_t operator*() const { return model_counter(name_) - start_; }

private:
    const char* name_;
    std::uint64_t start_;
};

/// Keeps one of the model's devices "cut", "down" or "fatal" while it lives.
class DeviceFault {
public:
    DeviceFault(unsigned host, unsigned device, const std::string& state);
    DeviceFault(const DeviceFault&) = delete;
    DeviceFault& operator=(const DeviceFault&) = delete;
    ~DeviceFault() { set("up"); }

private:
    void set(const std::string& state) const;

    unsigned host_;
    unsigned device_;
};

using OptionValues = std::map<std::string, std::string>;

DeviceSpec spec_with(const OptionValues& options = {});

/// A link on one of the model's hosts.
struct End : rig::Side {
    explicit End(int host, const OptionValues& options = {});

    Route connect(const End& other, std::uint32_t owner = 0) const;
    /// Whether the link took it.
    bool send(Route to, ConstBytes bytes, std::uint64_t cookie = 0) const;
    /// Zero for a status that has not come up.
    std::uint64_t counter(const std::string& name) const { return link->counters()[name]; }
};

/// Polls these ends until `done`. False if that takes too long.
[[nodiscard]] bool poll_until(const std::vector<End*>& ends, const std::function<bool()>& done);

}  // namespace braid::driver::efa
