#include "driver/capture/link.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <unordered_map>

#include "driver/capture/file.hpp"
#include "driver/log.hpp"
#include "driver/routing.hpp"

namespace braid::driver::capture {
namespace {

class CapturingLink final : public Link {
public:
    CapturingLink(std::unique_ptr<Link> link, std::shared_ptr<File> file)
        : link_(std::move(link)), file_(std::move(file)) {}

    Status connect(const Locator& remote, std::uint32_t owner, Route& route) noexcept override {
        const Status status = link_->connect(remote, owner, route);
        if (status != Status::ok) return status;
        try {
            destinations_[route] = remote;
            return Status::ok;
        } catch (const std::bad_alloc&) {
            link_->disconnect(route);
            return Status::out_of_memory;
        }
    }

    void disconnect(Route route) noexcept override {
        destinations_.erase(route);
        link_->disconnect(route);
    }

    std::size_t send(Route route, std::span<const Outgoing> batch) noexcept override {
        const auto now = File::Clock::now();
        const std::size_t taken = link_->send(route, batch);
        const Envelope envelope{
            .flags = Envelope::sent, .local = traits().locator, .remote = destinations_[route]};
        for (const Outgoing& datagram : batch.first(taken))
            file_->add(now, envelope, datagram.head, datagram.body);
        finish_batch(taken);
        return taken;
    }

    Events poll() noexcept override {
        const Events events = link_->poll();
        if (events.received.empty()) return events;
        const auto now = File::Clock::now();
        Envelope envelope{.local = traits().locator};
        for (const Incoming& datagram : events.received) {
            if (datagram.is_immediate) continue;
            envelope.flags = datagram.congested ? Envelope::congested : 0;
            file_->add(now, envelope, datagram.bytes, {});
        }
        finish_batch(events.received.size());
        return events;
    }

    std::map<std::string, std::uint64_t> counters() const override {
        std::map<std::string, std::uint64_t> all = link_->counters();
        all["capture_missed"] = missed_;
        return all;
    }

    const Traits& traits() const noexcept override { return link_->traits(); }
    Locator open_port(const std::optional<Locator>& listen) override { return link_->open_port(listen); }
    void close_port(const Locator& own) noexcept override { link_->close_port(own); }
    PortMembership* membership() noexcept override { return link_->membership(); }
    int affinity(const Locator& remote) const noexcept override { return link_->affinity(remote); }
    bool borrows(Route route) const noexcept override { return link_->borrows(route); }
    void keep(const Incoming& datagram) noexcept override { link_->keep(datagram); }
    void release(const Incoming& datagram) noexcept override { link_->release(datagram); }
    const SocketWatcher* watch() noexcept override { return link_->watch(); }
    Duration arm() noexcept override { return link_->arm(); }
    int descriptor() const noexcept override { return link_->descriptor(); }
    Rdma* rdma() noexcept override { return link_->rdma(); }

private:
    void finish_batch(std::size_t packets) {
        file_->flush();
        if (file_->has_stopped()) missed_ += packets;
    }

    std::unique_ptr<Link> link_;
    std::shared_ptr<File> file_;
    std::unordered_map<Route, Locator> destinations_;
    std::uint64_t missed_ = 0;
};

/// Hosts may share the directory. The incarnation is random, and is also in the endpoint's address.
std::string file_name(std::uint64_t incarnation) {
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), host.size() - 1);
    std::ranges::replace(host, '/', '_');
    return fmt::format("braid-{}-{}-{:016x}.pcap", host.data(), getpid(), incarnation);
}

/// Makes the links of one endpoint write to one file, which the first of them opens.
struct Wrapper {
    LinkChoice operator()(LinkChoice choice) const {
        choice.key += fmt::format("#{:016x}", incarnation);
        choice.open = [open = std::move(choice.open), *this](const LinkRequest& request) {
            std::unique_ptr<Link> link = open(request);
            if (!file->has_value()) file->emplace(path);
            logf(LogLevel::info, "{} is captured in {}", link->traits().device, path);
            return std::make_unique<CapturingLink>(std::move(link), std::shared_ptr<File>(file, &**file));
        };
        return choice;
    }

    std::string path;
    std::uint64_t incarnation = 0;
    std::shared_ptr<std::optional<File>> file = std::make_shared<std::optional<File>>();
};

class CapturingRouting final : public Routing {
public:
    CapturingRouting(std::shared_ptr<const Routing> routing, Wrapper wrapper)
        : Routing(routing->policy()), routing_(std::move(routing)), wrapper_(std::move(wrapper)) {}

    LinkChoice link_at(const Locator& source) const override { return wrapper_(routing_->link_at(source)); }

    Lookup look_up(const Locator& peer) const noexcept override { return routing_->look_up(peer); }
    std::string explain(const Locator& peer, std::span<const Locator> own) const override {
        return routing_->explain(peer, own);
    }

private:
    std::shared_ptr<const Routing> routing_;
    Wrapper wrapper_;
};

}  // namespace

std::string resolve_directory(const std::string& setting) {
    if (setting.empty()) return {};
    std::array<char, PATH_MAX> path{};
    if (realpath((setting + "/.").c_str(), path.data()) != nullptr &&
        faccessat(AT_FDCWD, path.data(), W_OK | X_OK, AT_EACCESS) == 0) {
        return path.data();
    }
    throw Error(Status::invalid_argument,
                fmt::format("BRAID_CAPTURE is '{}' ({}); name a directory that exists and can be written to",
                            setting, std::strerror(errno)));
}

void wrap(Selection& selection, const std::string& directory, std::uint64_t incarnation) {
    if (selection.links.empty()) {
        logf(LogLevel::warn, "BRAID_CAPTURE is set, but shm is not captured, and there is no other link");
        return;
    }
    const Wrapper wrapper{directory + "/" + file_name(incarnation), incarnation};
    for (LinkChoice& choice : selection.links) choice = wrapper(std::move(choice));
    if (selection.routing != nullptr)
        selection.routing = std::make_shared<CapturingRouting>(selection.routing, wrapper);
}

}  // namespace braid::driver::capture
