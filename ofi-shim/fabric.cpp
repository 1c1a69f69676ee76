#include "ofi-shim/fabric.hpp"

#include "ofi-shim/domain.hpp"
#include "ofi-shim/event_queue.hpp"
#include "ofi-shim/passive_endpoint.hpp"
#include "ofi-shim/provider_options.hpp"
#include "ofi-shim/waiting.hpp"

namespace braid::ofi {
namespace {

int open_wait_set(Fabric& fabric, fi_wait_attr* attributes, fid_wait** handle) {
    return open<WaitSet>(fabric, attributes, handle, nullptr);
}

int prepare_all(Fabric& /*fabric*/, fid** objects, int count) {
    for (int index = 0; index < count; ++index) {
        if (const Status status = prepare_wait(*objects[index]); status != Status::ok) {
            return -error_number(status);
        }
    }
    return 0;
}

fi_ops_fabric fabric_ops{
    .size = sizeof(fi_ops_fabric),
    .domain = call<&open<Domain, Fabric, fi_info>>,
    .passive_ep = call<&open<PassiveEndpoint, Fabric, fi_info>>,
    .eq_open = call<&open<EventQueue, Fabric, fi_eq_attr>>,
    .wait_open = call<&open_wait_set>,
    .trywait = call<&prepare_all>,
    .domain2 = unsupported,
};

}  // namespace

Fabric::Fabric(std::string_view provider_name, void* context)
    : Object(FI_CLASS_FABRIC, context), provider(provider_name.substr(0, provider_name.find(';'))) {
    ops = &fabric_ops;
}

Fabric::~Fabric() {
    ConnectionRequest::reject_abandoned(*this);
}

int Fabric::open_ops(const char* name, void** table) const {
    return open_fabric_ops(provider, name, table);
}

}  // namespace braid::ofi
