#pragma once

#include <thread>

#include "group/endpoint_network.hpp"
#include "group/mailbox.hpp"
#include "group/root_directory.hpp"

namespace braid::group {

/// What is behind a Process: the progress thread, which alone touches the Engine, and the ways to reach it.
class Runtime {
public:
    /// Starts an operation that ends in `done`.
    using Call = std::function<void(Engine& engine, const Job& job, Done done)>;

    /// Throws Error.
    static std::shared_ptr<Runtime> start(const Address& address, const ProcessOptions& options,
                                          const std::optional<Rooted>& rooted);
    /// Returns when all callbacks have run, unless one of them calls it.
    void stop();

    /// `done` runs exactly once: on the progress thread, or here if there is none. The runtime may be null.
    static void submit(Runtime* runtime, Call call, Done done);
    static Ending await(Runtime* runtime, Call call);

    static Formed to_formed(const std::weak_ptr<Runtime>& runtime, const Ending& ending);

    Address contact() const { return contact_; }
    std::optional<Placement> placement() const { return job_->placement(); }

private:
    Runtime(const Address& address, const ProcessOptions& options, const std::optional<Rooted>& rooted);

    std::unique_ptr<Job> open_job(const Address& address, bool use_launcher,
                                  const std::optional<Rooted>& rooted);
    void run();
    void run_once();
    void execute(const Call& call, Done done);

    pid_t owner_;
    EndpointNetwork network_;
    Address contact_;
    std::shared_ptr<Mailbox> mailbox_;
    std::unique_ptr<Job> job_;
    Engine engine_;
    bool is_closing_ = false;
    std::thread thread_;
};

struct Group::State {
    std::weak_ptr<Runtime> runtime{};
    Ending formation{};
};

}  // namespace braid::group
