#pragma once

#include <sys/uio.h>

#include <vector>

#include "efa-model/send_queue.hpp"

namespace efa_model {

/// What the receiving NIC does with one packet, or with one step of an RDMA. Needs the lock on `peer`.
class Delivery {
public:
    Delivery(SendQueue& queue, Operation& operation, DeviceMemory& peer);

    /// The answer that the sender gets. Empty while an RDMA has bytes left to move.
    std::optional<Status> run();

private:
    using Pieces = std::vector<iovec>;

    Status place_message();
    std::optional<Status> move_rdma();
    Status announce_write();

    /// Empty if a region went away under the operation.
    std::optional<Pieces> local_pieces();
    Status copy(const Pieces& local, const Pieces& remote, std::size_t bytes);
    Completion arrival(std::size_t length) const;
    void consume(const PostedReceive& receive, Completion entry, Status status);
    std::optional<PostedReceive> next_receive();

    SendQueue& queue_;
    Operation& operation_;
    DeviceMemory& peer_;
    Report& report_;
    const Place target_;
    const QueuePair& pair_;
};

}  // namespace efa_model
