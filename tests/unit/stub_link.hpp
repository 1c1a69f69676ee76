// A link that accepts every route and has no events. A test adds send().
#pragma once

#include "driver/link.hpp"

namespace braid::test {

class StubLink : public driver::Link {
public:
    const driver::Traits& traits() const noexcept override { return its_traits; }
    Status connect(const driver::Locator& /*remote*/, std::uint32_t /*owner*/,
                   driver::Route& /*route*/) noexcept override {
        return Status::ok;
    }
    void disconnect(driver::Route /*route*/) noexcept override {}
    driver::Events poll() noexcept override { return {}; }
    Duration arm() noexcept override { return forever; }
    int descriptor() const noexcept override { return -1; }

    driver::Traits its_traits;
};

}  // namespace braid::test
