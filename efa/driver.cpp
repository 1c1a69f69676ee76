#include "efa/driver.hpp"

#include "efa/link.hpp"

namespace braid::driver::efa {
namespace {

using verbs::Adapter;
using verbs::Kind;

Device inspect(const Adapter& adapter, const Options& options) {
    try {
        const Plan plan = make_plan(*verbs::Context::share(adapter), options);
        Device device = verbs::to_device(adapter);
        device.address = verbs::to_string(plan.gid);
        device.detail = summarize(plan);
        device.mtu = plan.mtu;
        device.bits_per_second = plan.bits_per_second;
        device.reaches_gpus = plan.rdma.reaches_gpus;
        return device;
    } catch (const Error& error) {
        return verbs::to_unusable_device(adapter, error);
    }
}

class EfaDriver final : public Driver {
public:
    std::string_view kind() const override { return "efa"; }

    std::vector<std::string_view> option_names() const override {
        return {"mode", "path", "rdma", "depth", "service"};
    }

    std::vector<Device> discover() const override {
        std::vector<Device> devices;
        for (const Adapter& adapter : verbs::list_adapters(Kind::efa))
            devices.push_back(inspect(adapter, {}));
        return devices;
    }

    std::optional<Device> describe(const DeviceSpec& spec) const override {
        const Options options = parse_options(spec);
        const std::optional<Adapter> adapter = verbs::find_adapter(Kind::efa, spec.name);
        return adapter ? std::optional(inspect(*adapter, options)) : std::nullopt;
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& /*request*/) const override {
        return open_link(verbs::require_adapter(Kind::efa, spec.name), parse_options(spec));
    }
};

}  // namespace

const Driver& driver() {
    static const EfaDriver instance;
    return instance;
}

}  // namespace braid::driver::efa
