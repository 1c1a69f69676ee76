// A real shm link, whose peer writes anything into its rings, commands and doorbell, and sends any notes.

#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include <list>

#include "driver/descriptor.hpp"
#include "driver/shm/command.hpp"
#include "driver/shm/driver.hpp"
#include "driver/shm/ring.hpp"
#include "driver/shm/shared.hpp"
#include "driver/shm/socket.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::shm {
namespace {

using namespace driver::shm;
using driver::Access;
using driver::RemoteSpot;

enum class Step : std::uint8_t {
    // The link's owner.
    poll,
    arm,
    send,
    send_in_place,
    expose,
    revoke,
    copy,
    reconnect,
    // Its peer.
    push,
    lend,
    give_back,
    write_slot,
    write_command,
    write_positions,
    note,
    hang_up,
    fail_attach,
    count,
};

constexpr std::array<std::uint32_t, 8> sizes = {0,   1,       inline_size, inline_size + 1,
                                                mtu, mtu + 1, 40'000,      300'000};

/// A buffer that the link's owner has handed to it.
struct Loan {
    Buffer bytes;
    bool writable = false;
    std::uint64_t cookie = 0;
    driver::Window window{};
    bool result_is_due = false;

    RemoteSpot spot() const { return {window.key, reinterpret_cast<std::uintptr_t>(bytes.data())}; }
};

std::list<Loan> loans;
int attach_error = 0;

/// Stands in for the kernel. The other end of a copy is the peer's own business, so nothing moves.
ssize_t attach(const iovec& local, bool writes_here) {
    const auto* start = static_cast<const std::byte*>(local.iov_base);
    const auto covers = [&](const Loan& loan) {
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(start) - loan.spot().address;
        return loan.writable == writes_here && offset <= loan.bytes.size() &&
               local.iov_len <= loan.bytes.size() - offset;
    };
    require(std::ranges::any_of(loans, covers), "a copy stays inside a buffer that is on loan for it");
    errno = attach_error;
    return attach_error == 0 ? static_cast<ssize_t>(local.iov_len) : -1;
}

class Scene {
public:
    explicit Scene(Input& input)
        : input_(input), link_(driver::shm::driver().open({}, {.incarnation = own_})) {
        require(link_->connect(driver::shm_locator(peers_), 0, route_) == Status::ok, "the link connects");
        from_link_ = listener_.accept();
        Note hello;
        Descriptor memory;
        from_link_.peek(hello, memory);
        from_link_.receive(hello);
        links_segment_ = map_as<Segment>(memory.get());

        to_link_ = Socket::connect(own_);
        if (!input_.flag()) to_link_.send({Note::Kind::hello, peers_}, segment_memory_.get());
        if (!input_.flag()) from_link_.send({Note::Kind::welcome, 0}, doorbell_memory_.get());
        poll();
    }

    void step() {
        switch (input_.choose<Step>()) {
        case Step::poll: return poll();
        case Step::arm: link_->arm(); return;
        case Step::send: return send();
        case Step::send_in_place: return send_in_place();
        case Step::expose: return expose();
        case Step::revoke: return revoke();
        case Step::copy: return copy();
        case Step::reconnect: return reconnect();
        case Step::push: return push();
        case Step::lend: return lend();
        case Step::give_back: return give_back();
        case Step::write_slot: return write_slot();
        case Step::write_command: return write_command();
        case Step::write_positions: return write_positions();
        case Step::note: return note();
        case Step::hang_up: (input_.flag() ? to_link_ : from_link_) = {}; return;
        case Step::fail_attach: attach_error = input_.flag() ? EFAULT : EPERM; return;
        case Step::count: return;
        }
    }

    /// Whatever the peer has written, every buffer comes back once it is gone.
    void finish() {
        to_link_ = {};
        from_link_ = {};
        listener_ = {};
        while (!std::ranges::all_of(loans, &Loan::result_is_due)) revoke();
        constexpr int max_polls = 5000;
        constexpr int polls_before_sleeping = 100;
        for (int polls = 0; !loans.empty(); ++polls) {
            require(polls < max_polls, "every copy and revocation ends when the peer is gone");
            pollfd news{.fd = link_->descriptor(), .events = POLLIN};
            if (polls > polls_before_sleeping) ::poll(&news, 1, 1);
            poll();
        }
        attach_error = 0;
    }

private:
    void poll() {
        const driver::Events events = link_->poll();
        for (const driver::Incoming& datagram : events.received) {
            require(datagram.bytes.size() <= mtu, "no datagram exceeds the MTU");
            scratch_.assign(datagram.bytes.begin(), datagram.bytes.end());
        }
        for (const driver::RdmaResult& result : events.copied) {
            const auto is_over = [&](const Loan& loan) {
                return loan.result_is_due && loan.cookie == result.cookie;
            };
            require(loans.remove_if(is_over) == 1, "each result comes once");
        }
    }

    void send() {
        scratch_.resize(std::min(input_.one_of(sizes), mtu));
        const std::vector<driver::Outgoing> batch(input_.flag() ? slot_count : 1, {.body = scratch_});
        if (connected_) link_->send(route_, batch);
    }

    void send_in_place() {
        const std::size_t size = std::clamp(input_.one_of(sizes), 1U, mtu);
        std::byte* room = connected_ ? link_->reserve(route_, size) : nullptr;
        if (room == nullptr) return;
        std::memset(room, 1, size);
        link_->commit(route_, size);
    }

    Loan& new_loan() { return loans.emplace_back(Buffer(input_.one_of(sizes)), input_.flag(), ++cookies_); }

    void expose() {
        if (!connected_) return;
        Loan& loan = new_loan();
        const auto window =
            link_->rdma()->expose(route_, loan.bytes, loan.writable ? Access::write : Access::read);
        if (!window) return loans.pop_back();
        loan.window = *window;
    }

    void revoke() {
        const auto loan = std::ranges::find(loans, false, &Loan::result_is_due);
        if (loan == loans.end()) return;
        loan->result_is_due = true;
        if (link_->rdma()->revoke(loan->window, driver::Revocation::aborted, loan->cookie)) loans.erase(loan);
    }

    void copy() {
        if (!connected_) return;
        Loan& loan = new_loan();
        loan.result_is_due = true;
        driver::Rdma& rdma = *link_->rdma();
        const Status status = loan.writable ? rdma.read(route_, loan.bytes, near(lent_), loan.cookie)
                                            : rdma.write(route_, loan.bytes, near(lent_), loan.cookie);
        if (status != Status::ok) loans.pop_back();
    }

    void reconnect() {
        if (connected_) link_->disconnect(route_);
        connected_ = link_->connect(driver::shm_locator(peers_), 0, route_) == Status::ok;
    }

    RemoteSpot near(RemoteSpot spot) { return {input_.near(spot.key), input_.near(spot.address)}; }
    void wake() { to_link_.send({Note::Kind::wake}); }

    void push() {
        scratch_.resize(input_.one_of(sizes));
        for (int count = 1 + input_.byte(); count > 0 && ring_.push(driver::Outgoing{.body = scratch_});)
            --count;
        wake();
    }

    void lend() {
        static std::array<std::byte, sizes.back()> peers_memory;
        const Bytes buffer = Bytes(peers_memory).first(input_.one_of(sizes));
        const auto key = commands_.open(buffer, input_.flag() ? Access::write : Access::read, input_.byte());
        lent_ = {key.value_or(0), reinterpret_cast<std::uintptr_t>(buffer.data())};
    }

    void give_back() {
        if (loans.empty()) return;
        const Loan& loan = *std::next(loans.begin(), input_.below(loans.size()));
        ring_.push(Return{near(loan.spot()), near(lent_), input_.near(loan.bytes.size()), input_.flag()});
        wake();
    }

    void write_slot() {
        Slot& slot = segment_->slots[input_.get<std::uint16_t>() % slot_count];
        slot.lap = input_.near(1);
        slot.length = input_.near(input_.flag() ? return_mark : input_.one_of(sizes));
        std::ranges::copy(input_.take(input_.below(inline_size + 1)), slot.bytes.begin());
        wake();
    }

    void write_command() {
        Command& command = (input_.flag() ? segment_ : links_segment_)->commands[input_.below(4)];
        Claims claims = command.claims;
        claims.front = input_.near(claims.front);
        claims.back = input_.near(claims.back);
        claims.open ^= input_.flag();
        claims.busy ^= input_.flag();
        claims.generation = input_.near(claims.generation);
        command.claims = claims;
        command.address = input_.near(command.address);
        command.size = input_.near(command.size);
        command.access = static_cast<Access>(input_.near(static_cast<std::uint64_t>(command.access.load())));
    }

    void write_positions() {
        Segment& segment = *(input_.flag() ? segment_ : links_segment_);
        segment.attention = static_cast<Attention>(input_.below(4));
        segment.released = Position(input_.near(0), input_.near(0));
        doorbell_->sleep = input_.byte();
    }

    void note() {
        const std::array attachments = {-1, segment_memory_.get(), doorbell_memory_.get(),
                                        link_->descriptor()};
        const Socket& socket = input_.flag() ? to_link_ : from_link_;
        const Note any{static_cast<Note::Kind>(input_.below(5)), input_.near(peers_)};
        socket.send(any, input_.one_of(attachments));
    }

    Input& input_;
    // The names of its sockets are this process's alone.
    const std::uint64_t own_ = 0xf022ULL << 48 | static_cast<std::uint64_t>(getpid()) << 8;
    const std::uint64_t peers_ = own_ + 1;

    std::unique_ptr<driver::Link> link_;
    driver::Route route_ = 0;
    bool connected_ = true;
    std::uint64_t cookies_ = 0;
    Buffer scratch_;

    Socket listener_ = Socket::listen(peers_);
    Socket to_link_;
    Socket from_link_;
    driver::PrivateDescriptor segment_memory_ = create_memory("fuzz-ring", sizeof(Segment));
    driver::PrivateDescriptor doorbell_memory_ = create_memory("fuzz-doorbell", sizeof(Doorbell));
    std::shared_ptr<Segment> segment_ = map_as<Segment>(segment_memory_.get());
    std::shared_ptr<Doorbell> doorbell_ = map_as<Doorbell>(doorbell_memory_.get());
    std::shared_ptr<Segment> links_segment_;
    RingWriter ring_{*segment_};
    CommandTable commands_{*segment_};
    RemoteSpot lent_;  ///< The peer's latest command.
};

void run(Input& input) {
    Scene scene(input);
    while (!input.empty()) scene.step();
    scene.finish();
}

std::vector<std::string> seeds() {
    constexpr int large = 6;
    const std::string met = seed_of(false, false);
    const std::string polls(3, static_cast<char>(Step::poll));
    std::vector<std::string> all = {
        met + seed_of(Step::push, 1, 20) + polls + seed_of(Step::push, 4, 20, Step::arm) + polls,
        met + seed_of(Step::send, 1, true, Step::write_positions, false, 1, 50, 0, 1, Step::send, 4, false),
    };
    for (std::size_t size = 0; size < sizes.size(); ++size) {
        const std::string first_slot = seed_of(Step::write_slot, 0, 0, 0);
        all.push_back(seed_of(met, first_slot, false, size, 0, 0, polls));
    }
    for (const Note::Kind kind : {Note::Kind::hello, Note::Kind::welcome, Note::Kind::corrupt}) {
        for (const bool to_link : {false, true})
            all.push_back(seed_of(met, Step::note, to_link, kind, 0, 1, polls));
    }
    for (const bool inward : {false, true}) {
        const std::string lent = seed_of(met, Step::lend, large, !inward, units_in(sizes[large]));
        const std::string copy = seed_of(Step::copy, large, inward, 0, 0);
        const std::string withdraw = seed_of(Step::write_command, true, 0, 0, 0, true, false, 0, 0, 0, 0);
        all.push_back(seed_of(lent, copy, polls));
        all.push_back(seed_of(lent, copy, withdraw, polls));
        all.push_back(seed_of(lent, Step::fail_attach, inward, copy, polls));
        all.push_back(
            seed_of(lent, Step::expose, large, inward, Step::give_back, 0, 0, 0, 0, 0, 0, inward, polls));
    }
    return all;
}

}  // namespace
}  // namespace braid::fuzz::shm

const braid::fuzz::Target braid::fuzz::shm_target{"shm", shm::run, shm::seeds};

ssize_t process_vm_readv(pid_t /*process*/, const iovec* local, unsigned long /*count*/,
                         const iovec* /*remote*/, unsigned long /*remote_count*/,
                         unsigned long /*flags*/) noexcept {
    return braid::fuzz::shm::attach(*local, true);
}

ssize_t process_vm_writev(pid_t /*process*/, const iovec* local, unsigned long /*count*/,
                          const iovec* /*remote*/, unsigned long /*remote_count*/,
                          unsigned long /*flags*/) noexcept {
    return braid::fuzz::shm::attach(*local, false);
}
