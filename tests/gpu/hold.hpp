// For tests that keep the stand-in's copies from ending.
#pragma once

#include "tests/gpu/fixture.hpp"
#include "tests/gpu/stand_in.hpp"

namespace braid::test {

/// No asynchronous copy of this process ends until release().
class Hold {
public:
    Hold() { stand_in::hold_copies(true); }

    /// Polls until Braid has started a copy.
    void await_copy(Node& node, Where where = Where::current()) const {
        node.until([&] { return stand_in::counter("copies") > copies_; }, where);
    }

    void expect_no_blocking_call() const { EXPECT_EQ(stand_in::counter("blocking_calls"), blocking_calls_); }

    static void release() { stand_in::hold_copies(false); }

private:
    std::uint64_t copies_ = stand_in::counter("copies");
    std::uint64_t blocking_calls_ = stand_in::counter("blocking_calls");
};

/// Overwrites a buffer that has come back, lets every copy end, and checks that none has written to it.
inline void expect_untouched_from_now(Node& node, const Allocation& memory) {
    fill_pattern(stand_in::host_view(memory.bytes()), 99);
    Hold::release();
    node.expect_silence();
    cuda::call("cuCtxSynchronize");
    EXPECT_TRUE(has_pattern(memory.contents(), 99));
}

/// The completion of an operation that was given up. It may wait for its copy.
inline Completion await_ending(Node& node) {
    const Completion early = node.queue.next(50ms);
    if (early.status != Status::timed_out) return early;
    Hold::release();
    return node.next();
}

}  // namespace braid::test
