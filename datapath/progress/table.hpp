#pragma once

#include "datapath/message/address_book.hpp"
#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The state behind an AddressTable.
class Table {
public:
    std::shared_ptr<Domain> domain;
    message::AddressBook book;
};

}  // namespace braid::progress
