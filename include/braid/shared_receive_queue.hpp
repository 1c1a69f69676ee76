#pragma once

#include <memory>

#include <braid/endpoint.hpp>

namespace braid {

/// Receives for several endpoints of one domain: see EndpointOptions::shared_receives. They are from any
/// peer. A message takes the first that matches, if none of its endpoint's own does. It then completes on
/// that endpoint's queue and counter, even if the endpoint is closing. Receives that never match are dropped
/// once this object and all its endpoints are gone.
class BRAID_API SharedReceiveQueue {
public:
    explicit SharedReceiveQueue(Domain& domain);
    SharedReceiveQueue(SharedReceiveQueue&&) noexcept = default;
    SharedReceiveQueue& operator=(SharedReceiveQueue&&) noexcept = default;
    ~SharedReceiveQueue() = default;

    // As on Endpoint.
    [[nodiscard]] Status receive(std::span<const Bytes> parts, const ReceiveOptions& options = {}) noexcept;
    [[nodiscard]] Status receive_many(Bytes buffer, std::size_t min_free,
                                      const ReceiveOptions& options = {}) noexcept;
    /// The completion goes to the first endpoint that is still open.
    Status cancel(void* context) noexcept;

private:
    friend class Endpoint;

    progress::Handle<std::shared_ptr<progress::SharedQueue>> state_;
};

}  // namespace braid
