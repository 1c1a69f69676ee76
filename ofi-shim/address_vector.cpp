#include "ofi-shim/address_vector.hpp"

#include <arpa/inet.h>

namespace braid::ofi {
namespace {

/// Adds to the number that ends a name, keeping its width: "host09" and 2 give "host11".
std::string advance_name(const std::string& name, std::size_t steps) {
    if (steps == 0) return name;
    const std::size_t digits = name.find_last_not_of("0123456789") + 1;
    require(digits < name.size() && name.size() - digits <= 18, FI_EINVAL,
            "fi_av_insertsym can only count on from a name that ends in a number, of 18 digits at most");
    const std::string number = std::to_string(std::stoull(name.substr(digits)) + steps);
    const std::size_t width = std::max(name.size() - digits, number.size());
    return name.substr(0, digits) + std::string(width - number.size(), '0') + number;
}

/// The same for a node, which may be an IP address.
std::string advance_node(const std::string& node, std::size_t steps) {
    for (const auto& [family, size] : {std::pair{AF_INET, 4}, std::pair{AF_INET6, 16}}) {
        unsigned char ip[16];
        if (inet_pton(family, node.c_str(), ip) != 1) continue;
        for (int index = size - 1; index >= 0; --index) {
            steps += ip[index];
            ip[index] = steps % 256;
            steps /= 256;
        }
        char text[INET6_ADDRSTRLEN];
        return inet_ntop(family, ip, text, sizeof text);
    }
    return advance_name(node, steps);
}

/// fi_ops_av as it is from libfabric 1.20, whichever headers are at hand.
struct VectorOps {
    std::size_t size = sizeof(VectorOps);
    decltype(fi_ops_av::insert) insert = call<&AddressVector::insert>;
    decltype(fi_ops_av::insertsvc) insert_service = call<&AddressVector::insert_service>;
    decltype(fi_ops_av::insertsym) insert_range = call<&AddressVector::insert_range>;
    decltype(fi_ops_av::remove) remove = call<&AddressVector::remove>;
    decltype(fi_ops_av::lookup) lookup = call<&AddressVector::lookup>;
    decltype(fi_ops_av::straddr) print = call<&AddressVector::print>;
    decltype(fi_ops_av::av_set) open_set = unsupported;
    Function<int, fid_av*, const void*, std::size_t, fi_addr_t*, std::uint64_t> insert_key = unsupported;
    Function<int, fid_av*, fi_addr_t, void*, std::size_t*> lookup_key = unsupported;
    Function<int, fid_av*, fi_addr_t, fi_addr_t, std::uint64_t> set_user_id =
        call<&AddressVector::set_user_id>;
} vector_ops;

}  // namespace

AddressVector::AddressVector(Domain& parent, fi_av_attr& attributes, void* context)
    : Object(FI_CLASS_AV, context),
      domain(parent),
      core(parent.core),
      user_ids(std::make_shared<UserIds>((attributes.flags & FI_AV_USER_ID) != 0)),
      context_bits(attributes.rx_ctx_bits),
      asynchronous_((attributes.flags & FI_EVENT) != 0),
      has_explicit_ids_((attributes.flags & FI_AV_USER_ID) != 0) {
    const bool read_only = (attributes.flags & FI_READ) != 0;
    require((attributes.flags & ~(FI_EVENT | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID)) == 0, FI_EBADFLAGS,
            "fi_av_open takes no flags but FI_EVENT, FI_READ, FI_SYMMETRIC and FI_AV_USER_ID");
    require(context_bits >= 0 && context_bits <= 32, FI_EINVAL, "fi_av_attr::rx_ctx_bits is 32 at most");
    require(!read_only || attributes.name != nullptr, FI_EINVAL, "FI_READ needs the address vector's name");
    if (attributes.type == FI_AV_UNSPEC) {
        attributes.type = parent.av_type != FI_AV_UNSPEC ? parent.av_type : FI_AV_TABLE;
    }
    if (attributes.name != nullptr) {
        attributes.map_addr = shared_.emplace(attributes.name, read_only).handles();
        catch_up();
    }
    ops = reinterpret_cast<fi_ops_av*>(&vector_ops);
}

int AddressVector::bind(struct fid* other, std::uint64_t flags) {
    require(other->fclass == FI_CLASS_EQ && flags == 0, FI_EINVAL,
            "fi_av_bind takes an event queue and no flags");
    events_ = Use(object_of<EventQueue>(other));
    return 0;
}

int AddressVector::insert(const void* array, std::size_t count, fi_addr_t* handles, std::uint64_t flags,
                          void* context) {
    require(array != nullptr || count == 0, FI_EINVAL, "fi_av_insert was given no addresses");
    const auto next = [&](std::size_t) { return domain->format.decode(domain->format.take(array)); };
    return insert_each(count, next, handles, flags, context);
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* handle,
                                  std::uint64_t flags, void* context) {
    require(node != nullptr, FI_EINVAL, "fi_av_insertsvc needs a node");
    const auto only = [&](std::size_t) { return resolve(node, service, 0, domain->format.family()); };
    return insert_each(1, only, handle, flags, context);
}

int AddressVector::insert_range(const char* node, std::size_t nodes, const char* service,
                                std::size_t services, fi_addr_t* handles, std::uint64_t flags,
                                void* context) {
    require(node != nullptr && service != nullptr, FI_EINVAL, "fi_av_insertsym needs a node and a service");
    const auto address_at = [&](std::size_t index) {
        return resolve(advance_node(node, index / services).c_str(),
                       advance_name(service, index % services).c_str(), 0, domain->format.family());
    };
    return insert_each(nodes * services, address_at, handles, flags, context);
}

int AddressVector::insert_each(std::size_t count, const std::function<Address(std::size_t)>& address_at,
                               fi_addr_t* handles, std::uint64_t flags, void* context) {
    if (asynchronous_ && !events_) return -FI_ENOEQ;
    require((flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID)) == 0, FI_EBADFLAGS,
            "insertions take no flags but FI_MORE, FI_SYNC_ERR and FI_AV_USER_ID");
    const bool has_ids = (flags & FI_AV_USER_ID) != 0;
    if (has_ids) {
        require(!has_explicit_ids_, FI_EINVAL, "a vector opened with FI_AV_USER_ID takes fi_av_set_user_id");
        require(handles != nullptr, FI_EINVAL, "FI_AV_USER_ID needs the IDs in fi_addr");
        UserIds::require_own_queue(!user_ids->shares_queue);
        user_ids->is_used = true;
    }
    int* errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;

    std::size_t inserted = 0;
    for (std::size_t index = 0; index < count; ++index) {
        fi_addr_t handle = FI_ADDR_NOTAVAIL;
        int error = 0;
        try {
            handle = insert_one(address_at(index));
            ++inserted;
            if (has_ids) user_ids->set(peer_of(handle), handles[index]);
        } catch (...) {
            error = -report_exception();
        }
        if (handles != nullptr) handles[index] = handle;
        if (errors != nullptr) errors[index] = error;
        if (asynchronous_ && error != 0) events_->report(FI_AV_COMPLETE, {&fid, context, index}, error);
    }
    if (!asynchronous_) return static_cast<int>(inserted);
    events_->report(FI_AV_COMPLETE, {&fid, context, inserted});
    return 0;
}

fi_addr_t AddressVector::insert_one(const Address& address) {
    require(address != Address(), FI_EADDRNOTAVAIL, "an address to insert is empty");
    std::unique_lock lock(mutex_);
    if (!shared_) return fi_addr_of(insert_in_tables(address));

    // Every process will insert it, so find out first whether a table takes it.
    AddressTable(domain->core).insert(address);
    const fi_addr_t handle = shared_->append(address);
    lock.unlock();
    catch_up();
    return handle;
}

/// Each table gives its lowest free index, so all give the same.
PeerId AddressVector::insert_in_tables(const Address& address) {
    const PeerId peer = core.insert(address);
    try {
        for (auto& [shard, copy] : copies_) copy.insert(address);
    } catch (...) {
        core.remove(peer);
        for (auto& [shard, copy] : copies_) copy.remove(peer);
        throw;
    }
    end_ = std::max(end_, static_cast<std::uint32_t>(peer) + 1);
    return peer;
}

AddressTable& AddressVector::table_in(Shard* shard) {
    catch_up();
    if (shard == nullptr) return core;
    const std::lock_guard lock(mutex_);
    if (const auto found = copies_.find(shard); found != copies_.end()) return found->second;

    // A table gives its lowest free index, so each free index holds a filler until the later ones are
    // inserted.
    const Address filler = Address::parse("0.0.0.0:1");
    AddressTable copy(shard->core);
    for (std::uint32_t index = 0; index < end_; ++index)
        copy.insert(core.lookup(PeerId{index}).value_or(filler));
    for (std::uint32_t index = 0; index < end_; ++index) {
        if (!core.lookup(PeerId{index})) copy.remove(PeerId{index});
    }
    return copies_.emplace(shard, std::move(copy)).first->second;
}

int AddressVector::set_user_id(fi_addr_t handle, fi_addr_t id, std::uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_av_set_user_id takes no flags");
    require(has_explicit_ids_, FI_EINVAL, "fi_av_set_user_id needs a vector opened with FI_AV_USER_ID");
    catch_up();
    if (!core.lookup(peer_of(handle))) return -FI_EINVAL;
    user_ids->set(peer_of(handle), id);
    return 0;
}

bool AddressVector::catch_up() {
    if (!shared_) return false;
    const std::lock_guard lock(mutex_);
    const std::span<const Address> added = shared_->addresses().subspan(shared_seen_);
    for (const Address& address : added) {
        insert_in_tables(address);
        ++shared_seen_;
    }
    return !added.empty();
}

int AddressVector::remove(fi_addr_t* handles, std::size_t count, std::uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_av_remove takes no flags");
    // Other processes could not learn in time that an index has a new owner.
    require(!shared_, FI_ENOSYS, "addresses cannot be removed from a named address vector");
    const std::lock_guard lock(mutex_);
    int result = 0;
    for (const fi_addr_t handle : std::span(handles, count)) {
        const PeerId peer = peer_of(handle);
        if (const Status status = core.remove(peer); status != Status::ok) result = -error_number(status);
        for (auto& [shard, copy] : copies_) copy.remove(peer);
        user_ids->set(peer, std::nullopt);
    }
    return result;
}

int AddressVector::lookup(fi_addr_t handle, void* buffer, std::size_t* length) {
    catch_up();
    const std::optional<Address> address = core.lookup(peer_of(handle));
    if (!address || length == nullptr) return -FI_EINVAL;
    domain->format.encode(*address, buffer, *length);
    return 0;
}

const char* AddressVector::print(const void* encoded, char* buffer, std::size_t* length) const {
    *length = copy_text(domain->format.describe(encoded), buffer, *length);
    return buffer;
}

}  // namespace braid::ofi
