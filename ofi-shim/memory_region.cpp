#include "ofi-shim/memory_region.hpp"

#include <cstring>
#include <random>
#include <string>

#include <braid/log.hpp>
#include <braid/memory.hpp>

#include "ofi-shim/abi.hpp"
#include "ofi-shim/counter.hpp"
#include "ofi-shim/provider_traits.hpp"

namespace braid::ofi {
namespace {

iovec memory_of(const fi_mr_attr& attributes, std::uint64_t flags) {
    if (attributes.iov_count == 0) return {};
    require(attributes.mr_iov != nullptr, FI_EINVAL, "a registration's mr_iov or dmabuf is null");
    if ((flags & abi::mr_dmabuf) == 0) return *attributes.mr_iov;
    const abi::MrDmaBuf& dmabuf = abi::dmabuf_of(attributes);
    require(dmabuf.base_addr != nullptr, FI_EOPNOTSUPP,
            "a dmabuf needs its base_addr: Braid knows device memory by its address");
    return {static_cast<std::byte*>(dmabuf.base_addr) + dmabuf.offset, dmabuf.len};
}

MemoryKind kind_of(const fi_mr_attr& attributes, std::uint64_t flags) {
    // A program may leave anything in the field, which the enum need not be able to hold.
    std::underlying_type_t<fi_hmem_iface> interface = 0;
    std::memcpy(&interface, &attributes.iface, sizeof interface);
    require(interface <= FI_HMEM_SYNAPSEAI, FI_EINVAL,
            "a registration's iface is none of the FI_HMEM_ values");
    const bool is_host_allocated = (flags & FI_HMEM_HOST_ALLOC) != 0;
    require(!is_host_allocated || (flags & FI_HMEM_DEVICE_ONLY) == 0, FI_EBADFLAGS,
            "memory cannot be both FI_HMEM_HOST_ALLOC and FI_HMEM_DEVICE_ONLY");
    if (interface == FI_HMEM_SYSTEM || is_host_allocated) return MemoryKind::host;
    if (interface == FI_HMEM_CUDA) return MemoryKind::cuda;
    require((flags & abi::mr_dmabuf) != 0, FI_EOPNOTSUPP,
            "device memory other than FI_HMEM_CUDA must be registered with FI_MR_DMABUF");
    return MemoryKind::device;
}

void describe_device_memory(const fi_mr_attr& attributes, std::uint64_t flags, RegionOptions& options) {
    options.kind = kind_of(attributes, flags);
    if (options.kind == MemoryKind::host) return;
    // MPI caches the registrations of its local buffers, and finds out only later that they were freed.
    if (!options.remote_read && !options.remote_write) options.pinned = false;
    if ((flags & abi::mr_dmabuf) != 0) {
        const abi::MrDmaBuf& dmabuf = abi::dmabuf_of(attributes);
        options.dmabuf = DmaBuf{.descriptor = dmabuf.fd, .offset = dmabuf.offset};
    }
}

/// Only a warning, since Open MPI names the current GPU even if another has the memory.
void warn_of_wrong_gpu(int named, std::optional<int> actual) {
    static std::atomic<bool> has_warned = false;
    if (!actual || *actual == named || has_warned.exchange(true)) return;
    log(LogLevel::warn, "a registration's device.cuda is " + std::to_string(named) +
                            ", and the memory is on GPU " + std::to_string(*actual) + ", which Braid uses");
}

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

/// Programs keep the keys of efa and verbs in 32 bits. Random keys that short can collide, so retry.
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

    std::optional<int> gpu() const noexcept { return core_.gpu(); }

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
    require((flags & FI_RMA_PMEM) == 0, FI_EBADFLAGS, "Braid has no persistent memory");
    require((flags & abi::mr_dmabuf) == 0 || domain.gpu.is_enabled(), FI_EBADFLAGS,
            "FI_MR_DMABUF needs a domain with FI_HMEM in its caps");
    require(attributes->iov_count <= 1, FI_EINVAL, "a region is one buffer: mr_iov_limit is 1");
    require(attributes->offset == 0, FI_EINVAL, "a registration's offset is reserved, and must be 0");
    require(domain.fabric->api_version < FI_VERSION(1, 5) || attributes->auth_key_size == 0, FI_ENOSYS,
            "a region cannot have an auth_key of its own; set the domain's or the endpoint's");

    const iovec memory = memory_of(*attributes, flags);
    RegionOptions options = options_for(*attributes, memory, domain.mr_mode);
    // Without FI_HMEM, `iface` is to be ignored.
    if (domain.gpu.is_enabled() && memory.iov_len > 0) describe_device_memory(*attributes, flags, options);
    auto* region = new MemoryRegion(domain, memory, options, attributes->context);
    *handle = region;
    if (options.kind == MemoryKind::cuda) warn_of_wrong_gpu(attributes->device.cuda, region->gpu());
    if (domain.registration_events) {
        domain.registration_events->report(FI_MR_COMPLETE, {&(*handle)->fid, attributes->context, 0});
    }
    return 0;
}

int register_parts(Domain& domain, const iovec* parts, std::size_t count, std::uint64_t access,
                   std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** handle,
                   void* context) {
    require((flags & abi::mr_dmabuf) == 0, FI_EBADFLAGS, "only fi_mr_regattr takes FI_MR_DMABUF");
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
