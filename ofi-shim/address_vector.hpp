#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include <braid/address.hpp>

#include "ofi-shim/domain.hpp"
#include "ofi-shim/shared_addresses.hpp"
#include "ofi-shim/user_ids.hpp"

namespace braid::ofi {

/// For both FI_AV_TABLE and FI_AV_MAP, an fi_addr_t is the PeerId.
class AddressVector : public Object<AddressVector, fid_av> {
public:
    AddressVector(Domain& parent, fi_av_attr& attributes, void* context);
    ~AddressVector() { user_ids->is_open = false; }

    int bind(struct fid* other, std::uint64_t flags);

    int insert(const void* array, std::size_t count, fi_addr_t* handles, std::uint64_t flags, void* context);
    int insert_service(const char* node, const char* service, fi_addr_t* handle, std::uint64_t flags,
                       void* context);
    int insert_range(const char* node, std::size_t nodes, const char* service, std::size_t services,
                     fi_addr_t* handles, std::uint64_t flags, void* context);
    int remove(fi_addr_t* handles, std::size_t count, std::uint64_t flags);
    int lookup(fi_addr_t handle, void* buffer, std::size_t* length);
    const char* print(const void* encoded, char* buffer, std::size_t* length) const;
    int set_user_id(fi_addr_t handle, fi_addr_t id, std::uint64_t flags);

    /// The table, or its copy in a shard, with all that has been inserted.
    AddressTable& table_in(Shard* shard);

    /// Inserts the addresses that other processes have added to a named vector. False if there were none.
    bool catch_up();

    const Use<Domain> domain;
    AddressTable core;
    const std::shared_ptr<UserIds> user_ids;
    /// How many of an fi_addr_t's top bits name a receive context.
    const int context_bits;

private:
    int insert_each(std::size_t count, const std::function<Address(std::size_t)>& address_at,
                    fi_addr_t* handles, std::uint64_t flags, void* context);
    fi_addr_t insert_one(const Address& address);
    PeerId insert_in_tables(const Address& address);

    bool asynchronous_;
    bool has_explicit_ids_;
    Use<EventQueue> events_;

    std::mutex mutex_;  ///< Guards the members below.
    std::map<Shard*, AddressTable> copies_;
    std::uint32_t end_ = 0;  ///< Past the highest index so far.
    std::optional<SharedAddresses> shared_;
    std::size_t shared_seen_ = 0;
};

}  // namespace braid::ofi
