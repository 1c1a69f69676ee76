#include "driver/shm/driver.hpp"

#include "driver/shm/layout.hpp"
#include "driver/shm/transport.hpp"

namespace braid::driver::shm {
namespace {

class ShmDriver final : public Driver {
public:
    std::string_view kind() const override { return "shm"; }

    std::vector<Device> discover() const override {
        return {{.name = "shm",
                 .detail = "memfd rings; cross-memory attach where it is allowed",
                 .mtu = max_frame}};
    }

    std::unique_ptr<LocalTransport> open_local(std::uint64_t id) const override { return open_transport(id); }
};

}  // namespace

const Driver& driver() {
    static const ShmDriver instance;
    return instance;
}

}  // namespace braid::driver::shm
