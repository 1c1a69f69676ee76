#include "tests/efa/model.hpp"

#include "efa/driver.hpp"

namespace braid::driver::efa {

ModelSetting::ModelSetting(const std::string& name, const std::string& value)
    : variable_("EFA_MODEL_" + name) {
    if (const char* before = getenv(variable_.c_str())) before_ = before;
    setenv(variable_.c_str(), value.c_str(), 1);
}

ModelSetting::~ModelSetting() {
    if (before_) {
        setenv(variable_.c_str(), before_->c_str(), 1);
    } else {
        unsetenv(variable_.c_str());
    }
}

DeviceFault::DeviceFault(unsigned host, unsigned device, const std::string& state)
    : host_(host), device_(device) {
    set(state);
}

void DeviceFault::set(const std::string& state) const {
    EXPECT_EQ(test::set_model_device(host_, state.c_str(), device_), 0);
}

DeviceSpec spec_with(const OptionValues& options) {
    return {.kind = "efa", .name = "efa_0", .options = options};
}

End::End(int host, const OptionValues& options) {
    const ModelSetting place("HOST", std::to_string(host));
    link = driver().open(spec_with(options), {});
}

Route End::connect(const End& other, std::uint32_t owner) const {
    Route to = 0;
    const Status status = link->connect(other.link->traits().locator, owner, to);
    if (status != Status::ok) throw Error(status, "connect failed");
    return to;
}

bool End::send(Route to, ConstBytes bytes, std::uint64_t cookie) const {
    const std::size_t half = bytes.size() / 2;
    const Outgoing datagram{.head = bytes.first(half), .body = bytes.subspan(half), .cookie = cookie};
    return link->send(to, {&datagram, 1}) == 1;
}

bool poll_until(const std::vector<End*>& ends, const std::function<bool()>& done) {
    return rig::eventually([&] {
        for (End* end : ends) end->poll();
        return done();
    });
}

}  // namespace braid::driver::efa
