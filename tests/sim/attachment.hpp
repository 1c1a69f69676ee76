// What a simulated link and a simulated local transport have in common: a place on a fabric, routes for
// RDMA, and a process to wake.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tests/sim/fabric.hpp"
#include "tests/sim/rdma.hpp"

namespace braid::sim {

class Attachment;

/// What an attachment tells the process that has opened it.
class AttachmentOwner {
public:
    /// A poll or a send can now do something. `armed`: a sleeper would be woken.
    virtual void on_ready(bool armed) = 0;
    /// A packet or a frame went in or out.
    virtual void on_used() = 0;
    virtual void on_destroyed(Attachment& attachment) = 0;
    virtual Time descriptors_exhausted_until() const = 0;

protected:
    ~AttachmentOwner() = default;
};

class Attachment {
public:
    Station station() const { return station_; }
    bool is_armed() const { return armed_; }
    bool is_plugged() const { return plugged_; }

    virtual bool has_events() const = 0;
    virtual std::size_t open_routes() const = 0;
    /// Where an open route leads. Using any other route fails the test.
    virtual std::optional<Station> destination(driver::Route route) const = 0;

    virtual bool accept_immediates(driver::Route /*route*/) { return false; }
    /// False if no receive slot is free.
    virtual bool on_immediate(driver::Route /*route*/, std::uint64_t /*window*/, std::uint32_t /*data*/,
                              std::uint32_t /*length*/) {
        return false;
    }

    /// The process dies: from now on nothing goes in or out.
    void unplug();
    void on_copy_ended(driver::RdmaResult result);

protected:
    Attachment(Fabric& fabric, AttachmentOwner& owner, Station station);
    ~Attachment();

    virtual void on_unplugged() = 0;
    /// For the subclass's destructor.
    void shut_down();
    void signal() { owner_.on_ready(std::exchange(armed_, false)); }

    Fabric& fabric_;
    AttachmentOwner& owner_;
    Agenda agenda_;
    Rdma rdma_;
    std::vector<driver::RdmaResult> copies_ended_;  ///< Waiting for the next poll.
    bool armed_ = false;

private:
    Station station_;
    bool plugged_ = true;
};

}  // namespace braid::sim
