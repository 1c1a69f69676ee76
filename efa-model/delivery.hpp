#pragma once

#include <vector>

#include "efa-model/dma.hpp"
#include "efa-model/send_queue.hpp"

namespace efa_model {

/// An open device that this process sends to.
struct Peer {
    Mapped<DeviceMemory> memory;
    /// Borrowed when a pinned region is first reached.
    std::unique_ptr<PinTable> pins;
};

/// What the receiving NIC does with one packet, or with one step of an RDMA. Needs the lock on `peer`.
class Delivery {
public:
    Delivery(SendQueue& queue, Operation& operation, Peer& peer, Dma& dma);

    /// The answer that the sender gets. Empty while an RDMA has bytes left to move.
    std::optional<Status> run();

private:
    using Pieces = std::vector<Piece>;

    Status place_message();
    std::optional<Status> move_rdma();
    Status announce_write();

    /// Empty if a region went away under the operation.
    std::optional<Pieces> local_pieces();
    /// Each is empty if the key does not allow the access.
    std::optional<Piece> local_piece(const Buffer& buffer) const;
    std::optional<Piece> remote_piece(const Buffer& buffer, std::uint32_t access);
    Status copy(const Pieces& local, const Pieces& remote);
    Completion arrival(std::size_t length) const;
    void consume(const PostedReceive& receive, Completion entry, Status status);
    std::optional<PostedReceive> next_receive();

    SendQueue& queue_;
    Operation& operation_;
    DeviceMemory& peer_;
    std::unique_ptr<PinTable>& peer_pins_;
    Dma& dma_;
    Report& report_;
    const Place target_;
    const QueuePair& pair_;
};

}  // namespace efa_model
