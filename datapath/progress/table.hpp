#pragma once

#include "datapath/progress/domain.hpp"
#include "datapath/session/address_book.hpp"

namespace braid::progress {

/// The state behind an AddressTable.
class Table {
public:
    std::shared_ptr<Domain> domain;
    session::AddressBook book;
};

}  // namespace braid::progress
