#pragma once

namespace braid {

/// Makes sure that the domain is polled within 100 µs, even if its program is computing by then.
class FlushAlarm {
public:
    virtual void set() noexcept = 0;
    /// Ends one set(). The alarm is off once all have ended.
    virtual void cancel() noexcept = 0;

protected:
    ~FlushAlarm() = default;
};

}  // namespace braid
