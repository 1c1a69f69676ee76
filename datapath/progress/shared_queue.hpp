#pragma once

#include "datapath/message/shared_receives.hpp"
#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The state behind a SharedReceiveQueue.
class SharedQueue {
public:
    std::shared_ptr<Domain> domain;
    message::SharedReceives receives;
};

}  // namespace braid::progress
