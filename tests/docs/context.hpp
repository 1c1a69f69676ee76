// What the manual's C++ examples may take for granted. Those of docs/NAME.md stand in namespace page::NAME.
#pragma once

#include <braid/braid.hpp>

#include "tests/endpoint/scene.hpp"
#include "tests/sim/seeds.hpp"
#include "tests/sim/stream.hpp"

namespace page {

// The pages for contributors show tests.
namespace testing {
using namespace braid::test;
}
namespace simulator {
using namespace braid;
using namespace braid::sim;
}  // namespace simulator

extern braid::Domain domain;
extern braid::AddressTable peers;
extern braid::CompletionQueue queue;
extern braid::Endpoint endpoint;
extern const braid::PeerId peer;
extern const braid::ConstBytes bytes;
extern const braid::Bytes buffer;

}  // namespace page
