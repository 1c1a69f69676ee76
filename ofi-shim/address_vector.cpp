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

fi_ops_av vector_ops{
    .size = sizeof(fi_ops_av),
    .insert = call<&AddressVector::insert>,
    .insertsvc = call<&AddressVector::insert_service>,
    .insertsym = call<&AddressVector::insert_range>,
    .remove = call<&AddressVector::remove>,
    .lookup = call<&AddressVector::lookup>,
    .straddr = call<&AddressVector::print>,
    .av_set = unsupported,
};

}  // namespace

AddressVector::AddressVector(Domain& parent, fi_av_attr& attributes, void* context)
    : Object(FI_CLASS_AV, context),
      domain(parent),
      core(parent.core),
      asynchronous_((attributes.flags & FI_EVENT) != 0) {
    const bool read_only = (attributes.flags & FI_READ) != 0;
    require((attributes.flags & ~(FI_EVENT | FI_READ | FI_SYMMETRIC)) == 0, FI_EBADFLAGS,
            "fi_av_open takes no flags but FI_EVENT, FI_READ and FI_SYMMETRIC");
    require(!read_only || attributes.name != nullptr, FI_EINVAL, "FI_READ needs the address vector's name");
    if (attributes.type == FI_AV_UNSPEC) {
        attributes.type = parent.av_type != FI_AV_UNSPEC ? parent.av_type : FI_AV_TABLE;
    }
    if (attributes.name != nullptr) {
        attributes.map_addr = shared_.emplace(attributes.name, read_only).handles();
        catch_up();
    }
    ops = &vector_ops;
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
    require((flags & ~(FI_MORE | FI_SYNC_ERR)) == 0, FI_EBADFLAGS,
            "insertions take no flags but FI_MORE and FI_SYNC_ERR");
    int* errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;

    std::size_t inserted = 0;
    for (std::size_t index = 0; index < count; ++index) {
        fi_addr_t handle = FI_ADDR_NOTAVAIL;
        int error = 0;
        try {
            handle = insert_one(address_at(index));
            ++inserted;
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
    if (!shared_) return fi_addr_of(core.insert(address));

    // Every process will insert it, so find out first whether a table takes it.
    AddressTable(domain->core).insert(address);
    std::unique_lock lock(shared_mutex_);
    const fi_addr_t handle = shared_->append(address);
    lock.unlock();
    catch_up();
    return handle;
}

bool AddressVector::catch_up() {
    if (!shared_) return false;
    const std::lock_guard lock(shared_mutex_);
    const std::span<const Address> added = shared_->addresses().subspan(shared_seen_);
    for (const Address& address : added) {
        core.insert(address);
        ++shared_seen_;
    }
    return !added.empty();
}

int AddressVector::remove(fi_addr_t* handles, std::size_t count, std::uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_av_remove takes no flags");
    // Other processes could not learn in time that an index has a new owner.
    require(!shared_, FI_ENOSYS, "addresses cannot be removed from a named address vector");
    int result = 0;
    for (const fi_addr_t handle : std::span(handles, count)) {
        if (const Status status = core.remove(peer_of(handle)); status != Status::ok) {
            result = -error_number(status);
        }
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
