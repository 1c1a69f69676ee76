#pragma once

#include "tools/perf/report.hpp"

namespace braid::tools::perf {

/// Leads the server through the tests. Damaged data throws, as does any other failure.
class Client {
public:
    Client(Channel& channel, const Effort& effort) : channel_(channel), effort_(effort) {}

    Result measure(const Test& test, std::uint64_t size);

    /// Ends the server's serve().
    void finish() { channel_.tell(Plan{.test = end_of_tests}); }

private:
    Result run(const Test& test, std::uint64_t size, std::uint64_t count, Check check);

    Channel& channel_;
    const Effort effort_;
    std::uint64_t next_number_ = 0;
    Workspace memory_;
};

}  // namespace braid::tools::perf
