// Addresses as text, as bytes and in each of libfabric's formats. What is accepted must survive the round
// trip through every other form.

#include <rdma/fabric.h>

#include <braid/address.hpp>

#include "ofi-shim/address_format.hpp"
#include "ofi-shim/errors.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::addresses {
namespace {

enum class Form : std::uint8_t { text, bytes, libfabric, count };

constexpr std::array<std::uint32_t, 5> formats = {ofi::AddressFormat::native, FI_ADDR_STR, FI_SOCKADDR,
                                                  FI_SOCKADDR_IN, FI_SOCKADDR_IN6};

/// Returns an empty Address if the input is refused.
Address read(Input& input) try {
    const Form form = input.choose<Form>();
    const ofi::AddressFormat format(input.one_of(formats));
    if (form == Form::text) return Address::parse(input.text());
    const ConstBytes bytes = input.rest();
    return form == Form::bytes ? Address::from_bytes(bytes) : format.decode(bytes.data(), bytes.size());
} catch (const Error& error) {
    require(error.status() == Status::invalid_argument, "a bad address is an invalid argument");
    return {};
} catch (const ofi::Refusal&) {
    return {};
}

void run(Input& input) {
    const Address address = read(input);
    if (address == Address()) return;

    require(Address::parse(address.to_string()) == address, "the text names the same address");
    require(Address::from_bytes(address.bytes()) == address, "the bytes name the same address");
    for (const ofi::AddressFormat format : {ofi::AddressFormat(formats[0]), ofi::AddressFormat(formats[1])})
        require(format.decode(format.encode(address).data()) == address, "libfabric's forms keep it whole");

    sockaddr_storage socket{};
    if (address.to_socket(socket) == 0) return;
    const std::string home = Address::from_socket(reinterpret_cast<const sockaddr&>(socket)).to_string();
    require(address.to_string().starts_with(home), "the socket address is its home");
}

std::vector<std::string> seeds() {
    std::vector<std::string> all;
    for (const char* text : {"10.0.0.1:7471", "[fd00::1]:7471", " [::ffff:10.0.0.1] : 1 / FF / 0 ",
                             "10.0.0.1:7471/4de612ab70bfa8e1/0", "shm:0102030405060708/807060504030201/5",
                             "verbs:fe80/1/0", "efa:fe800001/2/3", "efa-ud:00/3/0"}) {
        const Address address = Address::parse(text);
        all.push_back(seed_of(Form::text, 0) + text);
        all.push_back(seed_of(Form::bytes, 0) + ofi::AddressFormat(formats[0]).encode(address));
        for (std::size_t format = 0; format < formats.size(); ++format)
            all.push_back(seed_of(Form::libfabric, format) +
                          ofi::AddressFormat(formats[format]).encode(address));
    }
    return all;
}

}  // namespace
}  // namespace braid::fuzz::addresses

const braid::fuzz::Target braid::fuzz::addresses_target{"addresses", addresses::run, addresses::seeds};
