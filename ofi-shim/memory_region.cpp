#include "ofi-shim/memory_region.hpp"

#include <cstring>
#include <random>

#include <braid/memory.hpp>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/counter.hpp"
#include "ofi-shim/provider_traits.hpp"

namespace braid::ofi {
namespace {

RegionOptions options_for(const fi_mr_attr& attributes, const iovec& memory, int mode) {
    RegionOptions options{
        .remote_read = (attributes.access & FI_REMOTE_READ) != 0,
        .remote_write = (attributes.access & FI_REMOTE_WRITE) != 0,
        .pinned = (mode & FI_MR_ALLOCATED) != 0,
    };
    // Programs reuse one key for all the regions that no peer can reach.
    const bool reachable = options.remote_read || options.remote_write;
    // Braid offers no order among RMA, and a counter that is bound later ends one-sided access by itself.
    options.one_sided = options.pinned && reachable;
    if ((mode & FI_MR_PROV_KEY) == 0 && reachable) options.key = attributes.requested_key;
    if ((mode & FI_MR_VIRT_ADDR) != 0) options.base = reinterpret_cast<std::uintptr_t>(memory.iov_base);
    return options;
}

/// Programs keep the keys of efa and verbs in 32 bits. So few can collide, and are then drawn again.
braid::MemoryRegion make_region(Domain& domain, const iovec& memory, RegionOptions options) {
    const Bytes bytes(static_cast<std::byte*>(memory.iov_base), memory.iov_len);
    const bool has_short_keys = traits_of(domain.fabric->provider).key_size == sizeof(std::uint32_t);
    if (!has_short_keys || (domain.mr_mode & FI_MR_PROV_KEY) == 0) return {domain.core, bytes, options};
    thread_local std::random_device random;
    for (;;) {
        options.key = static_cast<std::uint32_t>(random());
        try {
            return {domain.core, bytes, options};
        } catch (const Error& error) {
            if (error.status() != Status::key_in_use) throw;
        }
    }
}

class MemoryRegion : public Object<MemoryRegion, fid_mr> {
public:
    MemoryRegion(Domain& domain, const iovec& memory, const RegionOptions& options, void* context)
        : Object(FI_CLASS_MR, context),
          domain_(domain),
          base_(options.base),
          core_(make_region(domain, memory, options)),
          copies_(domain.shards, {static_cast<std::byte*>(memory.iov_base), memory.iov_len}, options,
                  core_.key()) {
        mem_desc = this;
        key = core_.key();
    }

    int bind(struct fid* other, std::uint64_t flags) {
        // Every endpoint of the domain reaches the region already.
        if (other->fclass == FI_CLASS_EP) return 0;
        require(other->fclass == FI_CLASS_CNTR && flags == FI_REMOTE_WRITE && !counter_, FI_EINVAL,
                "fi_mr_bind takes an endpoint, or one counter with FI_REMOTE_WRITE");
        auto& counter = object_of<Counter>(other);
        require(&*counter.domain == &*domain_, FI_EDOMAIN, "the counter belongs to another domain");
        copies_.confine_to_main_domain();
        core_.count_writes(counter.core.fixed());
        counter_ = Use(counter);
        return 0;
    }

    int control(int command, void* argument) {
        if (command == FI_ENABLE) return 0;
        if (command != FI_GET_RAW_MR) return -FI_ENOSYS;
        const auto& raw = *static_cast<struct fi_mr_raw_attr*>(argument);
        if (std::exchange(*raw.key_size, sizeof key) < sizeof key) return -FI_ETOOSMALL;
        std::memcpy(raw.raw_key, &key, sizeof key);
        *raw.base_addr = base_;
        return 0;
    }

private:
    Use<Domain> domain_;
    Use<Counter> counter_;
    std::uint64_t base_;
    braid::MemoryRegion core_;
    Shards::Region copies_;
};

int register_described(Domain& domain, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** handle) {
    require(attributes != nullptr && handle != nullptr, FI_EINVAL, "a null argument to a registration");
    require((flags & (abi::mr_dmabuf | FI_RMA_PMEM)) == 0, FI_EBADFLAGS,
            "Braid registers plain host memory only");
    require(attributes->iov_count <= 1, FI_EINVAL, "a region is one buffer: mr_iov_limit is 1");
    require(attributes->offset == 0, FI_EINVAL, "a registration's offset is reserved, and must be 0");
    // Without FI_HMEM, which is never granted, `iface` is to be ignored.
    require(domain.fabric->api_version < FI_VERSION(1, 5) || attributes->auth_key_size == 0, FI_ENOSYS,
            "a region cannot have an auth_key of its own; set the domain's or the endpoint's");

    const iovec memory = attributes->iov_count == 1 ? *attributes->mr_iov : iovec{};
    const RegionOptions options = options_for(*attributes, memory, domain.mr_mode);
    *handle = new MemoryRegion(domain, memory, options, attributes->context);
    if (domain.registration_events) {
        domain.registration_events->report(FI_MR_COMPLETE, {&(*handle)->fid, attributes->context, 0});
    }
    return 0;
}

int register_parts(Domain& domain, const iovec* parts, std::size_t count, std::uint64_t access,
                   std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** handle,
                   void* context) {
    const fi_mr_attr attributes{.mr_iov = parts,
                                .iov_count = count,
                                .access = access,
                                .offset = offset,
                                .requested_key = key,
                                .context = context};
    return register_described(domain, &attributes, flags, handle);
}

int register_buffer(Domain& domain, const void* buffer, std::size_t length, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** handle,
                    void* context) {
    const iovec memory{const_cast<void*>(buffer), length};
    return register_parts(domain, &memory, 1, access, offset, key, flags, handle, context);
}

}  // namespace

fi_ops_mr registration_ops{
    .size = sizeof(fi_ops_mr),
    .reg = call<&register_buffer>,
    .regv = call<&register_parts>,
    .regattr = call<&register_described>,
};

}  // namespace braid::ofi
