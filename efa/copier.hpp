#pragma once

#include <functional>
#include <vector>

#include "efa/plan.hpp"
#include "efa/routes.hpp"
#include "verbs/registrations.hpp"

namespace braid::driver::efa {

/// RDMA read and write over the link's SRD queue pair. Unlike on RC, a failed copy leaves that usable.
/// Copies have a share of the send queue to themselves, so they and datagrams never wait for each other.
class Copier final : public Rdma {
public:
    /// Hands a copy to the device.
    using Post = std::function<void(RequestId, const Destination&, Operation, const Segment& here,
                                    const Segment& there)>;

    /// Its requests are numbered after those of the sends.
    Copier(std::shared_ptr<const verbs::Context> context, const Plan& plan, Routes& routes, Post post);

    const RdmaTraits& rdma_traits() const noexcept override { return traits_; }
    std::optional<Window> expose(Route route, LocalBuffer buffer, Access access) noexcept override;
    bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept override;
    Status read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept override;
    Status write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept override;

    bool owns(RequestId request) const { return request >= first_request_; }
    Route route_of(RequestId request) const { return copies_[request - first_request_].route; }
    RdmaResult finish(RequestId request, bool succeeded) noexcept;

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    struct Copy {
        std::uint64_t cookie = 0;
        Route route = 0;
        Lease lease{};
    };

    Status start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote,
                 std::uint64_t cookie);

    RdmaTraits traits_;
    RequestId first_request_;
    Routes& routes_;
    Post post_;
    verbs::Registrations registrations_;
    std::vector<Copy> copies_;
    std::vector<RequestId> free_;
    std::uint64_t reads_ = 0;
    std::uint64_t writes_ = 0;
};

}  // namespace braid::driver::efa
