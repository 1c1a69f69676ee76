#pragma once

#include "driver/packet_pool.hpp"
#include "verbs/context.hpp"
#include "verbs/errors.hpp"

namespace braid::verbs {

/// Packet memory on the device's NUMA node, which the device may read and write.
class RegisteredPool : public driver::PacketPool {
public:
    /// Throws Error, naming the memlock limit if that is too low.
    RegisteredPool(const Context& context, std::uint32_t count, std::size_t packet_size,
                   bool relaxed_ordering = false)
        : PacketPool(count, packet_size, context.adapter().numa_node) {
        const std::string action = "register " + std::to_string(memory().size() / 1024) + " KiB for packets";
        const unsigned rights = IBV_ACCESS_LOCAL_WRITE | (relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
        ibv_mr* made = ibv_reg_mr(context.domain(), memory().data(), memory().size(), rights);
        registration_.reset(require(made, context.label(), action));
    }

    std::uint32_t local_key() const { return registration_->lkey; }

    /// The first `length` bytes of a packet, for a work request.
    ibv_sge element(std::uint32_t index, std::uint32_t length) const {
        return {reinterpret_cast<std::uintptr_t>(packet(index).data()), length, local_key()};
    }

private:
    Registration registration_;
};

}  // namespace braid::verbs
