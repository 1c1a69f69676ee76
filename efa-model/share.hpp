#pragma once

#include "efa-model/fabric.hpp"

namespace efa_model {

/// What one open device node holds of its device's resources. All of it goes back when the node is closed,
/// or its process dies.
class Share {
public:
    /// `wake` is the pipe on which this process's device thread sleeps.
    Share(Fabric& fabric, DeviceId port, const File& wake);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    /// Refuses with ENOMEM if the device's total would pass the limit.
    void take(Resource resource, std::uint64_t amount, std::uint64_t limit);
    void give_back(Resource resource, std::uint32_t amount) { adapter_.give_back(user_, resource, amount); }

private:
    void reclaim_from_dead_users();

    Claims& users_;
    Adapter& adapter_;
    const DeviceId port_;
    const Owner self_;
    std::uint32_t user_ = 0;
};

}  // namespace efa_model
