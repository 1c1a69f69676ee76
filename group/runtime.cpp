#include "group/runtime.hpp"

#include <unistd.h>

#include <future>

#include <braid/log.hpp>

#include "group/launcher.hpp"
#include "group/signals.hpp"

namespace braid::group {
namespace {

/// For each pass of the loop, so that a flood of messages does not starve deadlines and callbacks.
constexpr int max_batches = 256;

/// Set on progress threads.
thread_local const Runtime* running = nullptr;

Result closed_result() {
    return {Outcome::closed, "the Process is gone, or belongs to the parent of a fork"};
}

Time read_clock() {
    return std::chrono::steady_clock::now();
}

/// Logs what Braid's own code throws. The program's code goes through run_guarded() instead.
void run_or_log(const std::function<void()>& code) {
    try {
        code();
    } catch (const std::exception& error) {
        log(LogLevel::error, std::string("internal error on a group's progress thread: ") + error.what());
    }
}

}  // namespace

Runtime::Runtime(const Address& address, const ProcessOptions& options, const std::optional<Rooted>& rooted)
    : owner_(getpid()),
      network_(options),
      contact_(network_.contact()),
      mailbox_(std::make_shared<Mailbox>([this] { network_.wake(); })),
      job_(open_job(address, options.use_launcher, rooted)),
      engine_({address, contact_}, network_, *job_) {}

std::unique_ptr<Job> Runtime::open_job(const Address& address, bool use_launcher,
                                       const std::optional<Rooted>& rooted) {
    if (rooted) return std::make_unique<RootDirectory>(*rooted, Member{address, contact_}, network_);
    return std::make_unique<Launcher>(contact_, use_launcher, mailbox_);
}

std::shared_ptr<Runtime> Runtime::start(const Address& address, const ProcessOptions& options,
                                        const std::optional<Rooted>& rooted) {
    if (address == Address{})
        throw Error(Status::invalid_argument, "a Process needs the address of an endpoint");
    std::shared_ptr<Runtime> runtime(new Runtime(address, options, rooted));
    try {
        const SignalsBlocked for_the_thread;
        // The thread's reference also keeps a forked child from ever destroying its copy.
        runtime->thread_ = std::thread([runtime] { runtime->run(); });
    } catch (const std::system_error& error) {
        throw Error(Status::out_of_memory, std::string("cannot start a progress thread: ") + error.what());
    }
    return runtime;
}

void Runtime::stop() {
    if (owner_ != getpid()) return;
    if (running == this) thread_.detach();
    mailbox_->close();
    if (running != this) thread_.join();
}

void Runtime::submit(Runtime* runtime, Call call, Done done) {
    if (runtime != nullptr && runtime->owner_ == getpid()) {
        // Run it at once, so that an invitation from a handler takes effect before the handler's verdict.
        if (running == runtime) return runtime->execute(call, std::move(done));
        const auto task = [runtime, call = std::move(call), done] { runtime->execute(call, done); };
        if (runtime->mailbox_->post(task)) return;
    }
    run_guarded([&] { done({.result = closed_result()}); });
}

// Even another Process's progress thread may not wait, as this one may be waiting for that one's answer.
Ending Runtime::await(Runtime* runtime, Call call) {
    if (running != nullptr) {
        return {
            .result = {Outcome::would_deadlock, "a handler or callback must use the form with a callback"}};
    }
    const auto promise = std::make_shared<std::promise<Ending>>();
    std::future<Ending> future = promise->get_future();
    submit(runtime, std::move(call), [promise](const Ending& ending) { promise->set_value(ending); });
    return future.get();
}

Formed Runtime::to_formed(const std::weak_ptr<Runtime>& runtime, const Ending& ending) {
    Formed formed{ending.result};
    if (formed) formed.group.state_.reset(new Group::State{runtime, ending});
    return formed;
}

void Runtime::execute(const Call& call, Done done) {
    if (is_closing_) return engine_.refuse(std::move(done), closed_result());
    engine_.set_time(read_clock());
    call(engine_, *job_, std::move(done));
}

void Runtime::run() {
    running = this;
    pthread_setname_np(pthread_self(), "braid-group");
    for (;;) {
        Mailbox::Batch batch = mailbox_->take();
        for (const Mailbox::Task& task : std::exchange(batch.tasks, {})) run_or_log(task);
        if (batch.is_last) break;
        run_or_log([this] { run_once(); });
    }
    is_closing_ = true;
    engine_.close();
    while (engine_.run()) continue;
    network_.close();
}

void Runtime::run_once() {
    const Time now = read_clock();
    engine_.set_time(now);
    const Time next_look_up = job_->deliver(engine_, now);
    // Deliver messages before checking deadlines, or a slow handler would time out members that answered.
    bool has_news = false;
    for (int batch = 0; batch < max_batches && network_.deliver(engine_); ++batch) has_news = true;
    if (engine_.run() || has_news || network_.deliver(engine_)) return;

    const Time deadline = std::min(engine_.deadline(), next_look_up);
    network_.wait(deadline == never ? forever : std::max<Timeout>(deadline - read_clock(), Timeout::zero()));
}

}  // namespace braid::group
