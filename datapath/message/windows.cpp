#include "datapath/message/windows.hpp"

namespace braid::message {

void Windows::open(driver::Connection& connection, driver::LocalBuffer buffer, driver::Access access) {
    kind_ = buffer.memory != nullptr ? buffer.memory->kind() : driver::MemoryKind::host;
    std::array<driver::RdmaRail, driver::max_links> space;
    for (const driver::RdmaRail& rail : connection.rdma_rails(space)) {
        if (!can(rail, access, buffer.device() != nullptr)) continue;
        const auto window = rail.rdma->expose(rail.route, buffer, access);
        if (window) open_[count_++] = {rail.rdma, rail.local_name, *window};
    }
}

EncodedWindow Windows::encode() const {
    EncodedWindow encoded;
    if (!is_open()) return encoded;
    wire::Writer writer(encoded.storage);
    writer.put<wire::WindowHead>({kind_, open_[0].window.address});
    for (const Open& rail : std::span(open_).first(count_)) {
        writer.put<wire::WindowKey>({rail.link_name, rail.window.key});
    }
    encoded.size = writer.written().size();
    return encoded;
}

void Windows::revoke(driver::Revocation why) {
    for (const Open& rail : std::span(open_).first(std::exchange(count_, 0))) {
        if (!rail.rdma->revoke(rail.window, why, cookie())) ++revokes_;
    }
}

void Windows::on_rdma_result(bool /*succeeded*/) noexcept {
    --revokes_;
    on_revoked();
}

}  // namespace braid::message
