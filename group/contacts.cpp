#include "group/contacts.hpp"

#include <sys/socket.h>

namespace braid::group {

bool is_bare(const Address& contact) {
    sockaddr_storage socket{};
    return contact.to_socket(socket) != 0 && bare_address_of(contact) == contact;
}

Address bare_address_of(const Address& contact) {
    sockaddr_storage socket{};
    if (contact.to_socket(socket) == 0) return contact;
    return Address::from_socket(reinterpret_cast<const sockaddr&>(socket));
}

}  // namespace braid::group
