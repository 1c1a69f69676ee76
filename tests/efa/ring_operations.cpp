// Each ring operation as a function of its own, whose machine code check-barriers reads.

#include "efa/rings.hpp"

using namespace braid::driver::efa;

extern "C" {

[[gnu::flatten]] void flush_sends(SendRing& ring) {
    ring.flush();
}

[[gnu::flatten]] void copy_ranges(SendRing& ring, const RequestId* requests, const Destination& to,
                                  const CopyRequest& first, std::span<const braid::Range> ranges) {
    ring.copy_ranges(requests, to, first, ranges);
}

[[gnu::flatten]] void post_receive(ReceiveRing& ring, const Segment& packet) {
    ring.post(0, packet);
    ring.flush();
}

[[gnu::flatten]] RequestId take_completion(CompletionRing& ring) {
    RequestId request = 0;
    const auto note = [&](const auto& entry) { request = entry.request; };
    if (ring.has_entry()) ring.take(note, note);
    return request;
}

[[gnu::flatten]] void arm(CompletionRing& ring) {
    ring.arm(1);
}
}
