#include <fmt/core.h>

#include "datapath/progress/endpoint.hpp"

namespace braid {

/// The state behind a MemoryRegion.
class progress::Region {
public:
    Region(std::shared_ptr<Domain> domain, Bytes memory, const RegionOptions& options)
        : domain_(std::move(domain)),
          region_{memory, options.base, options.remote_read, options.remote_write, options.pinned} {
        const Domain::Entry entry(*domain_);
        entry.require();
        key_ = options.key ? *options.key : domain_->platform().random();
        if (!domain_->regions().emplace(key_, &region_).second) {
            throw Error(Status::key_in_use, fmt::format("another region has the key {:#x}", key_));
        }
        tell_links(&driver::Rdma::pin);
    }
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;

    ~Region() {
        const Domain::Entry entry(*domain_);
        if (!entry) return;
        domain_->regions().erase(key_);
        tell_links(&driver::Rdma::unpin);
        domain_->wait(forever, [&] {
            bool is_free = true;
            for (Endpoint* endpoint : domain_->endpoints())
                is_free &= endpoint->engine().target().evict(region_);
            return is_free;
        });
    }

    std::uint64_t key() const { return key_; }

    void count_writes(const std::shared_ptr<Waitable>& counter) {
        if (&counter->domain() != domain_.get()) {
            throw Error(Status::invalid_argument, "a region and its counter must be of one domain");
        }
        std::shared_ptr<Waitable> previous;  // Let go of outside the gate, which its end passes.
        const Domain::Entry entry(*domain_);
        previous = std::exchange(counter_, counter);
        region_.writes = &static_cast<Counter&>(*counter).value;
    }

private:
    void tell_links(void (driver::Rdma::*tell)(Bytes) noexcept) {
        if (!region_.pinned) return;
        for (const Endpoint* endpoint : domain_->endpoints()) {
            for (const session::Port& port : endpoint->ports()) {
                if (port.rdma != nullptr) (port.rdma->*tell)(region_.memory);
            }
        }
    }

    std::shared_ptr<Domain> domain_;
    message::Region region_;
    std::uint64_t key_ = 0;
    std::shared_ptr<Waitable> counter_;
};

MemoryRegion::MemoryRegion(Domain& domain, Bytes memory, const RegionOptions& options)
    : state_(std::make_shared<progress::Region>(domain.state_, memory, options)) {}

std::uint64_t MemoryRegion::key() const noexcept {
    return state_->key();
}

void MemoryRegion::count_writes(Counter& counter) {
    state_->count_writes(counter.state_);
}

}  // namespace braid
