#pragma once

#include "datapath/message/address_book.hpp"
#include "datapath/progress/domain.hpp"

namespace braid::progress {

/// The state behind an AddressTable.
class Table {
public:
    explicit Table(std::shared_ptr<Domain> its_domain)
        : domain(std::move(its_domain)), id(domain->next_table_id()), book([this](PeerId reused) {
              for (message::CompletionRing& ring : domain->rings()) ring.forget_peer(id, reused);
          }) {}
    Table(const Table&) = delete;
    Table& operator=(const Table&) = delete;

    std::shared_ptr<Domain> domain;
    message::TableId id;
    message::AddressBook book;
};

}  // namespace braid::progress
