#include "efa/driver.hpp"

#include <fmt/core.h>

#include "driver/text.hpp"
#include "efa/link.hpp"

namespace braid::driver::efa {
namespace {

Device inspect(const verbs::Adapter& adapter, const Options& options) {
    Device device = verbs::to_device(adapter);
    try {
        const Plan plan = make_plan(verbs::Context(adapter), options);
        device.address = verbs::to_string(plan.gid);
        device.detail = summarize(plan);
        device.mtu = plan.mtu;
        device.bits_per_second = plan.bits_per_second;
    } catch (const Error& error) {
        device.usable = false;
        device.reason = error.what();
    }
    return device;
}

class EfaDriver final : public Driver {
public:
    std::string_view kind() const override { return "efa"; }

    std::vector<std::string_view> option_names() const override { return {"mode", "path", "rdma"}; }

    std::vector<Device> discover() const override {
        std::vector<Device> devices;
        for (const verbs::Adapter& adapter : adapters()) devices.push_back(inspect(adapter, {}));
        return devices;
    }

    std::optional<Device> describe(const DeviceSpec& spec) const override {
        const Options options = parse_options(spec);
        for (const verbs::Adapter& adapter : adapters()) {
            if (fold(adapter.name) == fold(spec.name)) return inspect(adapter, options);
        }
        return std::nullopt;
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& /*request*/) const override {
        const std::vector<verbs::Adapter> all = adapters();
        for (std::size_t rail = 0; rail < all.size(); ++rail) {
            if (all[rail].name == spec.name) return open_link(all[rail], rail, parse_options(spec));
        }
        throw Error(Status::device_error,
                    fmt::format("there is no EFA device '{}'; 'braid info' lists the devices", spec.name));
    }

private:
    static std::vector<verbs::Adapter> adapters() { return verbs::list_adapters(verbs::Kind::efa); }
};

}  // namespace

const Driver& driver() {
    static const EfaDriver instance;
    return instance;
}

}  // namespace braid::driver::efa
