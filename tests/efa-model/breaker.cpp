// Breaks one rule of the EFA device, and ends as if nothing were wrong.
#include "tests/efa-model/nic.hpp"

int main() try {
    braid::test::Nic nic;
    nic.send(nic.meet(nic.card()), {nic.slice(0, 10'000)});
    nic.next();
} catch (const std::exception&) {
    return 2;
}
