#pragma once

#include <vector>

#include "efa/plan.hpp"
#include "efa/routes.hpp"
#include "verbs/registrations.hpp"

namespace braid::driver::efa {

/// RDMA read and write over the link's SRD queue pair. Unlike on RC, a failed copy does not break the queue
/// pair. Part of the send queue is reserved for copies, so copies and datagrams never wait for each other.
class Copier final : public Rdma {
public:
    /// What the Copier needs from its link.
    class Queue {
    public:
        /// One request for each range, whose offsets count from the segments of `copy`.
        virtual void post(const RequestId* requests, const Destination& to, const CopyRequest& copy,
                          std::span<const Range> ranges) = 0;
        virtual bool accept_immediates(Routes::Entry& route) = 0;
        /// A revoke is pending. It produces no completion, so the link has to check for its end.
        virtual void await_revoke() = 0;

    protected:
        ~Queue() = default;
    };

    /// The request ids of copies follow those of sends.
    Copier(const Plan& plan, Routes& routes, verbs::Registrations& registrations, Queue& queue);

    const RdmaTraits& rdma_traits() const noexcept override { return traits_; }
    std::optional<Window> expose(Route route, LocalBuffer buffer, Access access) noexcept override;
    bool revoke(const Window& window, Revocation why, std::uint64_t cookie) noexcept override;
    Status read(Route route, LocalBuffer sink, RemoteSpot source, std::uint64_t cookie) noexcept override;
    Status write(Route route, LocalBuffer source, RemoteSpot sink, std::uint64_t cookie) noexcept override;
    Status copy_ranges(Route route, Access direction, LocalBuffer local, RemoteSpot remote,
                       std::span<const Range> ranges, std::uint64_t cookie) noexcept override;
    bool accept_immediates(Route route) noexcept override;
    Status write_with_immediate(Route route, LocalBuffer source, RemoteSpot sink, std::uint32_t data,
                                std::uint64_t cookie) noexcept override;

    std::size_t outstanding() const { return copy_of_.size() - free_count_; }
    bool is_outstanding(RequestId request) const { return copy_of_[request - first_request_] != nullptr; }
    bool owns(RequestId request) const { return request >= first_request_; }
    Route route_of(RequestId request) const { return copy_of_[request - first_request_]->route; }

    /// Gives a result once all requests of its copy have ended.
    [[gnu::always_inline]] std::optional<RdmaResult> finish(RequestId request, bool succeeded) noexcept {
        Copy& copy = *std::exchange(copy_of_[request - first_request_], nullptr);
        free_[free_count_++] = request;
        copy.has_failed |= !succeeded;
        return --copy.outstanding == 0 ? std::optional(conclude(copy)) : std::nullopt;
    }

    void add_counters(std::map<std::string, std::uint64_t>& counters) const;

private:
    /// One read or write, with a request for each of its ranges.
    struct Copy {
        std::uint64_t cookie = 0;
        Route route = 0;
        Lease lease{};
        std::uint16_t requests = 0;
        std::uint16_t outstanding = 0;
        bool has_failed = false;
    };

    bool offers(Route route, Access access) const;
    Status start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote, std::uint64_t cookie,
                 std::optional<std::uint32_t> immediate = {});
    Status start(Operation operation, Route route, LocalBuffer local, RemoteSpot remote,
                 std::span<const Range> ranges, std::uint64_t cookie, std::optional<std::uint32_t> immediate);
    RdmaResult conclude(Copy& copy) noexcept;

    RdmaTraits traits_;
    bool can_limit_rnr_;
    RequestId first_request_;
    Routes& routes_;
    verbs::Registrations& registrations_;
    Queue& queue_;
    std::vector<Copy> copies_;
    std::vector<Copy*> free_copies_;
    std::vector<Copy*> copy_of_;   ///< By request.
    std::vector<RequestId> free_;  ///< The first `free_count_` entries are free.
    std::size_t free_count_;
    std::uint64_t reads_ = 0;
    std::uint64_t writes_ = 0;
    std::uint64_t immediates_ = 0;
};

}  // namespace braid::driver::efa
