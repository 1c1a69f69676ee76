#pragma once

#include <map>

#include "datapath/message/notices.hpp"
#include "datapath/message/windows.hpp"

namespace braid::message {

/// The target's side of one_sided.hpp: gives peers the keys of one-sided regions, and takes them back.
class Exports {
public:
    /// The payload of a wire::KeyReply.
    using Payload = std::array<std::byte, 2 * wire::max_window_size>;

    Exports(const memory::DeviceBuffers& devices, Operations& operations, Notices& notices)
        : devices_(devices), operations_(operations), notices_(notices) {}

    /// The peer has asked this end to read or write the region.
    void on_access(Peer& peer, memory::Region& region);
    Status on_key_request(Peer& peer, const wire::KeyRequest& request);
    /// Describes the keys as they are now. The frame's body lies in `payload`.
    void write_keys(Peer& peer, std::uint64_t key, driver::Frame& frame, Payload& payload);

    /// Withdraws the region from all peers. True once none is in the middle of an access by its windows.
    bool evict(const memory::Region& region);
    void on_closed(Peer& peer);
    /// One of the regions that peers may have keys for. Null if there is none.
    memory::Region* any_region() const {
        return exports_.empty() ? nullptr : &exports_.begin()->second.region;
    }
    /// True once no window is left.
    bool is_idle();

private:
    struct RegionWindows final : Windows {
        void on_revoked() override {}  // evict() and is_idle() are polled.
    };
    struct Export {
        explicit Export(memory::Region& exported) : region(exported) {}
        bool is_open() const { return for_reads.is_open() || for_writes.is_open(); }

        memory::Region& region;
        RegionWindows for_reads;
        RegionWindows for_writes;
        bool owes_keys = false;
        std::uint32_t accesses_until_offer = 0;  ///< While it has no windows.
    };
    using Table = std::multimap<std::pair<Peer*, std::uint64_t>, Export>;

    void offer(Peer& peer, Export& exported);
    Table::iterator withdraw(Table::iterator entry, driver::Revocation why);
    void forget_closed();

    const memory::DeviceBuffers& devices_;
    Operations& operations_;
    Notices& notices_;
    Table exports_;  ///< By peer and region key.
    Table closing_;  ///< Their links have deferred a revoke. Their peers may be gone.
};

}  // namespace braid::message
