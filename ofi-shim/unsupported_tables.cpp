#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "ofi-shim/transfers.hpp"

namespace braid::ofi {
namespace {

/// A table of that type, which is a size and then one function for each index.
template <class Table, std::size_t... Index>
Table* unsupported_table(std::index_sequence<Index...> /*slots*/) {
    static Table table{sizeof(Table), (static_cast<void>(Index), unsupported)...};
    return &table;
}

template <class Table>
void install(Table*& table) {
    constexpr std::size_t slots = (sizeof(Table) - sizeof(std::size_t)) / sizeof(void (*)());
    table = unsupported_table<Table>(std::make_index_sequence<slots>());
}

}  // namespace

void install_unsupported_tables(fid_ep& handle) noexcept {
    install(handle.ops);
    install(handle.cm);
    install(handle.msg);
    install(handle.rma);
    install(handle.tagged);
    install(handle.atomic);
    install(handle.collective);
}

}  // namespace braid::ofi
