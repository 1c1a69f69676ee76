#pragma once

#include <poll.h>
#include <sys/types.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "datapath/progress/bell.hpp"
#include "driver/time.hpp"

namespace braid::progress {

class Domain;

/// The one thread of the process that moves a domain while its program does not. It looks in on a domain
/// that is in use every few milliseconds; one that it has taken over, it sleeps on like any other waiter.
class Keeper {
public:
    /// The process's keeper, which runs for as long as somebody holds it. Throws Error.
    static std::shared_ptr<Keeper> acquire();

    Keeper();
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;
    ~Keeper();

    void adopt(Domain& domain);
    /// Afterwards the keeper does not touch the domain.
    void release(Domain& domain);

    void wake() const { bell_.ring(); }
    /// Returns once the keeper has let go of descriptors that were closed, so their ports are free.
    void synchronize();

private:
    struct Ward {
        Domain* domain;
        std::uint32_t passes = 0;
        Time next_look{};
        bool taken_over = false;
    };

    void run();
    void mind_doorbells(bool has_rung);
    Time visit(Ward& ward, Time now);

    Bell bell_;
    std::mutex mutex_;
    std::condition_variable round_started_;
    std::uint64_t rounds_ = 0;
    bool stopping_ = false;
    std::vector<Ward> wards_;
    std::vector<pollfd> descriptors_;
    std::thread thread_;
};

}  // namespace braid::progress
