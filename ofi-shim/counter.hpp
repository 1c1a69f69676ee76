#pragma once

#include "ofi-shim/domain.hpp"
#include "ofi-shim/waiting.hpp"

namespace braid::ofi {

class Counter : public Object<Counter, fid_cntr> {
public:
    Counter(Domain& parent, const fi_cntr_attr& attributes, void* context);

    int control(int command, void* argument);

    const Use<Domain> domain;
    Placed<braid::Counter> core;
    WaitObject wait_object;
};

}  // namespace braid::ofi
