#include "tests/sim/attachment.hpp"

#include "tests/sim/process_state.hpp"

namespace braid::sim {

Attachment::Attachment(Fabric& fabric, AttachmentOwner& owner, Station station)
    : fabric_(fabric), owner_(owner), agenda_(fabric.world()), rdma_(fabric, *this), station_(station) {
    fabric.plug(station, *this);
}

Attachment::~Attachment() {
    owner_.on_destroyed(*this);
}

void Attachment::shut_down() {
    const OutsideProcess outside;
    if (plugged_) rdma_.check_idle();
    unplug();
}

void Attachment::unplug() {
    if (!std::exchange(plugged_, false)) return;
    rdma_.abandon();
    fabric_.unplug(station_);
    on_unplugged();
}

void Attachment::on_copy_ended(driver::RdmaResult result) {
    copies_ended_.push_back(result);
    signal();
}

}  // namespace braid::sim
