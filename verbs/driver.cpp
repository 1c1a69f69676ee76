#include "verbs/driver.hpp"

#include <algorithm>
#include <tuple>

#include "driver/ip/interfaces.hpp"
#include "driver/options.hpp"
#include "driver/text.hpp"
#include "verbs/hca_port.hpp"
#include "verbs/link.hpp"

namespace braid::driver::verbs {
namespace {

using namespace braid::verbs;

struct Finding {
    Device device;
    bool is_software = false;
};

Finding examine(const Adapter& adapter, const Options& options) {
    try {
        const HcaPort port(adapter, options);
        return {port.describe(), port.is_software()};
    } catch (const Error& error) {
        if (error.status() == Status::invalid_argument) throw;
        return {to_unusable_device(adapter, error)};
    }
}

class VerbsDriver final : public Driver {
public:
    std::string_view kind() const override { return "verbs"; }
    std::vector<std::string_view> option_names() const override { return Options::names(); }

    std::vector<Device> discover() const override {
        std::vector<Finding> found;
        for (const Adapter& adapter : list_adapters(Kind::verbs)) found.push_back(examine(adapter, {}));
        std::ranges::sort(found, {}, [](const Finding& finding) {
            const Device& device = finding.device;
            return std::tuple(!device.usable, finding.is_software, UINT64_MAX - device.bits_per_second,
                              device.name);
        });
        std::vector<Device> devices(found.size());
        std::ranges::transform(found, devices.begin(), &Finding::device);
        return devices;
    }

    DeviceSpec resolve(DeviceSpec spec) const override {
        if (!ip::subnet_named(spec.name)) return spec;
        imply_option(spec, "ip", fold(spec.name));
        spec.name.clear();
        return spec;
    }

    std::optional<Device> describe(const DeviceSpec& spec) const override {
        const Options options = Options::parse(spec);
        const std::optional<Adapter> adapter = find_adapter(Kind::verbs, spec.name);
        return adapter ? std::optional(examine(*adapter, options).device) : std::nullopt;
    }

    std::unique_ptr<Link> open(const DeviceSpec& spec, const LinkRequest& /*request*/) const override {
        return open_link(require_adapter(Kind::verbs, spec.name), Options::parse(spec));
    }
};

}  // namespace

const Driver& driver() {
    static const VerbsDriver instance;
    return instance;
}

}  // namespace braid::driver::verbs
