#pragma once

#include <sys/types.h>

#include <mutex>

#include <braid/group.hpp>

namespace braid::group {

/// This process's connection to its launcher, and the only code that knows PMIx.
///
/// Answers come on PMIx's thread, if they come at all, and must not call back in: PMIx_Finalize waits for
/// that thread while it holds the lock that every call takes.
class Pmix {
public:
    enum class Answer : std::uint8_t { ok, unsupported, failed };
    using OnAnswer = std::function<void(Answer)>;
    using OnValue = std::function<void(std::optional<std::string>)>;

    /// It is made once and lasts until exit, as a launcher may refuse a second. Throws Error.
    static std::shared_ptr<Pmix> connect();

    Pmix();
    Pmix(const Pmix&) = delete;

    const std::string& job() const { return job_; }
    Placement placement() const { return placement_; }

    /// Throws Error.
    void publish(const std::string& key, const std::string& value);
    /// A collective, which brings what these ranks have published to each of their hosts.
    void construct_group(const std::string& name, const std::vector<std::size_t>& ranks, OnAnswer done);
    /// Needs no collective, but without one it costs a round trip to that rank's host.
    void fetch(std::size_t rank, const std::string& key, OnValue done);

private:
    struct Attempt;

    /// A Process may outlive this. Its calls then fail.
    void disconnect();
    /// Makes a call of PMIx, unless it is too late for that. Returns its status.
    int if_connected(const std::function<int()>& call);

    std::mutex mutex_;
    bool is_connected_ = true;
    pid_t owner_;
    std::string job_;
    Placement placement_;
};

}  // namespace braid::group
