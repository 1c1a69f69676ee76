#include "group/contacts.hpp"

#include <sys/socket.h>

namespace braid::group {

bool is_bare(const Address& contact) {
    sockaddr_storage socket{};
    return contact.to_socket(socket) != 0 && home_of(contact) == contact;
}

Address home_of(const Address& contact) {
    sockaddr_storage socket{};
    if (contact.to_socket(socket) == 0) return contact;
    return Address::from_socket(reinterpret_cast<const sockaddr&>(socket));
}

}  // namespace braid::group
