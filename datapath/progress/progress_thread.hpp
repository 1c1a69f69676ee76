#pragma once

#include <poll.h>
#include <sys/types.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "datapath/progress/free_cores.hpp"
#include "datapath/progress/wakeup.hpp"
#include "driver/time.hpp"

namespace braid::progress {

class Domain;

/// The process's one thread that polls a domain while the program does not. It checks at intervals whether
/// the program is still polling. Once it has taken a domain over, it sleeps on the domain's descriptors like
/// any other waiter.
class ProgressThread {
public:
    /// The process's progress thread, which runs for as long as somebody holds it. Throws Error.
    static std::shared_ptr<ProgressThread> acquire();

    ProgressThread();
    ProgressThread(const ProgressThread&) = delete;
    ProgressThread& operator=(const ProgressThread&) = delete;
    ~ProgressThread();

    void adopt(Domain& domain);
    /// Afterwards the progress thread does not touch the domain.
    void release(Domain& domain);

    void wake() const { wakeup_.signal(); }
    /// Returns once the progress thread has let go of descriptors that were closed, so their ports are free.
    void synchronize();

private:
    struct Client {
        Domain* domain;
        std::uint32_t passes = 0;
        Time next_check{};
        Time active_at{};           ///< The latest check that found the program polling.
        Time polled_in_pause_at{};  ///< The latest Domain::poll_in_pause().
        bool taken_over = false;
        bool must_flush = false;  ///< Its flush timer has expired.
    };

    void run();
    void listen_to_domains(bool has_news);
    Time visit(Client& client, Time now);
    bool has_stopped_polling(Client& client, Time now);

    Wakeup wakeup_;
    std::mutex mutex_;
    std::condition_variable round_started_;
    std::uint64_t rounds_ = 0;
    bool stopping_ = false;
    std::vector<Client> clients_;
    std::vector<pollfd> descriptors_;
    FreeCores free_cores_;
    std::thread thread_;
};

}  // namespace braid::progress
