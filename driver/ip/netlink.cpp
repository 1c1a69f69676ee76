#include "driver/ip/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <cerrno>
#include <vector>

namespace braid::driver::ip::netlink {
namespace {

/// The next datagram, whatever its size. False, with errno set, if there is none.
bool receive(const Descriptor& socket, std::vector<std::byte>& datagram) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC));
    if (size < 0) return false;
    // The kernel fills later datagrams up to the largest buffer that it has been offered.
    datagram.resize(std::max<std::size_t>(size, 32 << 10));
    const ssize_t length = TEMP_FAILURE_RETRY(recv(socket.get(), datagram.data(), datagram.size(), 0));
    if (length >= 0) datagram.resize(length);
    return length >= 0;
}

}  // namespace

std::string read_text(ConstBytes bytes) {
    const auto* text = reinterpret_cast<const char*>(bytes.data());
    return {text, std::find(text, text + bytes.size(), '\0')};
}

ConstBytes skip(ConstBytes bytes, std::size_t size) {
    return bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
}

ConstBytes attribute(ConstBytes list, std::uint16_t type) {
    for (;;) {
        const auto header = read<rtattr>(list);
        if (header.rta_len < sizeof header || header.rta_len > list.size()) return {};
        if ((header.rta_type & NLA_TYPE_MASK) == type) return skip(list.first(header.rta_len), sizeof header);
        list = skip(list, header.rta_len);
    }
}

Descriptor open_socket() {
    return Descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
}

bool dump(const Descriptor& socket, std::uint16_t table, std::uint8_t family,
          const std::function<void(ConstBytes)>& visit) {
    struct Request {
        nlmsghdr header;
        ifinfomsg body;  ///< The longest of the tables' headers. Each starts with the family.
    };
    const Request request{.header = {.nlmsg_len = sizeof request,
                                     .nlmsg_type = table,
                                     .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                          .body = {.ifi_family = family}};
    if (TEMP_FAILURE_RETRY(send(socket.get(), &request, sizeof request, 0)) < 0) return false;

    for (std::vector<std::byte> datagram; receive(socket, datagram);) {
        for (ConstBytes rest = datagram; !rest.empty();) {
            const auto header = read<nlmsghdr>(rest);
            if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size()) break;
            const ConstBytes entry = skip(rest.first(header.nlmsg_len), sizeof header);
            if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR) {
                errno = -read<int>(entry);
                return errno == 0;
            }
            visit(entry);
            rest = skip(rest, header.nlmsg_len);
        }
    }
    return false;
}

}  // namespace braid::driver::ip::netlink
