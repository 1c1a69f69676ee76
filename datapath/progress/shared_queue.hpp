#pragma once

#include "datapath/message/shared_receives.hpp"
#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The state behind a SharedReceiveQueue.
class SharedQueue {
public:
    explicit SharedQueue(std::shared_ptr<Domain> its_domain) : domain(std::move(its_domain)) {
        const Domain::Entry entry(*domain);
        if (entry)
            receives.emplace(domain->devices(), domain->transports().clock(), domain->transports().timers());
    }
    SharedQueue(const SharedQueue&) = delete;
    SharedQueue& operator=(const SharedQueue&) = delete;
    ~SharedQueue() {
        const Domain::Entry entry(*domain);
        receives.reset();
    }

    std::shared_ptr<Domain> domain;
    std::optional<message::SharedReceives> receives;  ///< It has a timer, so it lives inside the domain lock.
};

}  // namespace braid::progress
