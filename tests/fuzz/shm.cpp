// Two real shm transports, while a stray writer changes their channels, slots, commands and doorbells, and
// sends any hellos.

#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include <list>

#include "driver/shm/driver.hpp"
#include "driver/shm/layout.hpp"
#include "driver/shm/shared.hpp"
#include "driver/shm/socket.hpp"
#include "tests/fuzz/target.hpp"

namespace braid::fuzz::shm {
namespace {

using namespace driver::shm;
using driver::Access;
using driver::RemoteSpot;

/// Each step is followed by the side that it is about.
enum class Step : std::uint8_t {
    // The message layer.
    poll,
    arm,
    send,
    abort,
    drop,
    verify,
    run_short,
    expose,
    revoke,
    copy,
    // The stray writer, and the kernel.
    write_slot,
    write_return,
    write_chunk,
    write_channel,
    write_command,
    write_doorbell,
    hello,
    fail_attach,
    count,
};

constexpr std::array<std::uint32_t, 9> sizes = {
    1, 19, inline_size, inline_size + 1, max_frame, max_frame + 1, 40'000, 300'000, 600'000};

/// A buffer that a message layer has handed to its transport.
struct Loan final : driver::RdmaWaiter {
    Loan(std::size_t size, bool is_writable) : bytes(size), writable(is_writable) {}

    RemoteSpot spot() const { return {window.key, reinterpret_cast<std::uintptr_t>(bytes.data())}; }
    void on_rdma_result(bool /*succeeded*/) noexcept override {
        require(result_is_due && !is_over, "each result comes once");
        is_over = true;
    }

    Buffer bytes;
    bool writable;
    driver::Window window{};
    bool result_is_due = false;
    bool is_over = false;
};

std::array<std::list<Loan>, 2> all_loans;
int attach_error = 0;

/// Replaces process_vm_readv and process_vm_writev. It checks the local buffer, and copies nothing.
ssize_t attach(const iovec& local, bool writes_here) {
    const auto covers = [&](const Loan& loan) {
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(local.iov_base) - loan.spot().address;
        return !loan.is_over && loan.writable == writes_here && offset <= loan.bytes.size() &&
               local.iov_len <= loan.bytes.size() - offset;
    };
    require(std::ranges::any_of(all_loans[0], covers) || std::ranges::any_of(all_loans[1], covers),
            "a copy stays inside a buffer that is on loan for it");
    errno = attach_error;
    return attach_error == 0 ? static_cast<ssize_t>(local.iov_len) : -1;
}

// The names of its sockets are this process's alone.
std::uint64_t transport_id(std::uint64_t number) {
    return (0xf0ULL << 56) + (static_cast<std::uint64_t>(getpid()) << 32) + (number << 24);
}

driver::Address address_of(std::uint64_t number) {
    const std::uint64_t incarnation = transport_id(number) + 1;
    return {.home = driver::shm_locator(incarnation), .incarnation = incarnation, .host = 1};
}

/// A transport with one endpoint, which has one connection at a time.
struct Side final : driver::Acceptor, driver::ConnectionHandler {
    explicit Side(std::uint64_t side) : number(side) {
        // A hello to a third transport, which is only a listener, brings a view of the segment.
        const Socket listener = Socket::listen(transport_id(2));
        connector->connect(address_of(2), *this)->drop();
        Hello hello;
        listener.accept().peek(hello, memory);
        segment = map_as<Segment>(memory.get());
    }
    ~Side() {
        if (connection != nullptr) connection->drop();
        loans.clear();
    }

    driver::Connection& connect() {
        if (connection == nullptr) connection = connector->connect(address_of(1 - number), *this);
        return *connection;
    }

    std::optional<driver::RdmaRail> rail() {
        driver::RdmaRail found{};
        if (connect().rdma_rails({&found, 1}).empty()) return std::nullopt;
        rdma = found.rdma;
        return found;
    }

    driver::Connection* connection_with(const driver::Address& /*peer*/) noexcept override {
        return connection;
    }
    ConnectionHandler* accept(const driver::Address& /*peer*/,
                              driver::Connection& offered) noexcept override {
        if (connection != nullptr || is_short) return nullptr;
        connection = &offered;
        return this;
    }
    void on_datagram(ConstBytes /*bytes*/) noexcept override {}

    std::size_t on_frames(ConstBytes frames) noexcept override {
        require(connection != nullptr && frames.size() <= max_frame,
                "a frame is for a live handler, and not too long");
        scratch.assign(frames.begin(), frames.end());
        return is_short ? frames.size() / 2 : frames.size();
    }
    std::size_t on_early_frames(ConstBytes /*frames*/) noexcept override { return 0; }
    void on_progress() noexcept override {
        require(connection != nullptr && driver::has_reached(connection->sent, connection->handled),
                "no more is handled than was sent");
    }
    void on_established(const driver::Address& /*peer*/) noexcept override {}
    void on_redirected(const driver::Address& /*peer*/) noexcept override {}
    void on_closed(Status cause) noexcept override {
        require(std::exchange(connection, nullptr) != nullptr && cause != Status::ok,
                "a connection closes once, with a cause");
    }
    bool is_awaited() const noexcept override { return true; }

    const std::uint64_t number;
    std::list<Loan>& loans = all_loans[number];
    std::unique_ptr<driver::LocalTransport> transport =
        driver::shm::driver().open_local(transport_id(number));
    std::unique_ptr<driver::LocalConnector> connector = transport->attach(address_of(number), *this);
    driver::Connection* connection = nullptr;
    driver::Rdma* rdma = nullptr;
    bool is_short = false;
    Buffer scratch;
    Descriptor memory;
    std::shared_ptr<Segment> segment;
};

class Scene {
public:
    explicit Scene(Input& input) : input_(input) {
        for (const int number : {0, 1}) sides_[number].emplace(number).transport->poll();
    }

    void step() {
        const auto chosen = input_.choose<Step>();
        Side& side = *input_.one_of(sides_);
        switch (chosen) {
        case Step::poll: side.transport->poll(); return;
        case Step::arm: return side.transport->arm();
        case Step::send: return send(side);
        case Step::abort: return side.connect().abort(Status::peer_timed_out);
        case Step::drop: return drop(side);
        case Step::verify: return side.connect().verify();
        case Step::run_short: side.is_short = !side.is_short; return;
        case Step::expose: return expose(side);
        case Step::revoke: return revoke(side);
        case Step::copy: return copy(side);
        case Step::write_slot: return write_slot(side);
        case Step::write_return: return write_return(side);
        case Step::write_chunk: return write_chunk(side);
        case Step::write_channel: return write_channel(side);
        case Step::write_command: return write_command(side);
        case Step::write_doorbell: return write_doorbell(side);
        case Step::hello: return hello(side);
        case Step::fail_attach: attach_error = side.number == 0 ? EFAULT : EPERM; return;
        case Step::count: return;
        }
    }

    /// Whatever has been written, every buffer comes back once the peer is gone.
    void finish() {
        // Garbage may say that side 0 is in mid-copy, and side 1 would wait for that.
        for (Command& command : std::span(sides_[1]->segment->commands).first(commands_written))
            command.claims = Claims{};
        sides_[1].reset();

        Side& side = *sides_[0];
        side.connect().verify();
        while (!std::ranges::all_of(side.loans, &Loan::result_is_due)) revoke(side);
        std::vector<int> descriptors;
        side.transport->list_descriptors(descriptors);
        constexpr int max_polls = 5000;
        constexpr int polls_before_sleeping = 100;
        for (int polls = 0; !std::ranges::all_of(side.loans, &Loan::is_over); ++polls) {
            require(polls < max_polls, "every copy and revocation ends when the peer is gone");
            pollfd news{.fd = descriptors[0], .events = POLLIN};
            if (polls > polls_before_sleeping) ::poll(&news, 1, 1);
            side.transport->poll();
        }
        attach_error = 0;
    }

private:
    static constexpr std::size_t commands_written = 4;

    Side& other(const Side& side) { return *sides_[1 - side.number]; }
    RemoteSpot near(RemoteSpot spot) { return {input_.near(spot.key), input_.near(spot.address)}; }

    void send(Side& side) {
        const Buffer body(std::min(input_.one_of(sizes), max_frame));
        const driver::Frame frame{.flags = input_.flag() ? driver::Frame::track_handled : std::uint8_t{0},
                                  .body = body};
        const std::size_t root = 1 + input_.below(64);
        for (std::size_t count = root * root; count > 0 && side.connect().send(frame);) --count;
    }

    static void drop(Side& side) {
        side.connect().drop();
        side.connection = nullptr;
    }

    Loan& new_loan(Side& side) {
        const std::size_t size = input_.one_of(sizes);
        return side.loans.emplace_back(size, input_.flag());
    }

    void expose(Side& side) {
        const auto rail = side.rail();
        if (!rail) return;
        Loan& loan = new_loan(side);
        const auto window =
            rail->rdma->expose(rail->route, {loan.bytes}, loan.writable ? Access::write : Access::read);
        if (!window) return side.loans.pop_back();
        loan.window = *window;
    }

    static void revoke(Side& side) {
        const auto loan = std::ranges::find(side.loans, false, &Loan::result_is_due);
        if (loan == side.loans.end()) return;
        loan->result_is_due = true;
        loan->is_over = side.rdma->revoke(loan->window, driver::Revocation::aborted, loan->cookie());
    }

    RemoteSpot near_latest_loan(const Side& side) {
        return near(side.loans.empty() ? RemoteSpot{} : side.loans.back().spot());
    }

    void copy(Side& side) {
        const auto rail = side.rail();
        if (!rail) return;
        Loan& loan = new_loan(side);
        loan.result_is_due = true;
        const RemoteSpot spot = near_latest_loan(other(side));
        const Status status = loan.writable
                                  ? rail->rdma->read(rail->route, {loan.bytes}, spot, loan.cookie())
                                  : rail->rdma->write(rail->route, {loan.bytes}, spot, loan.cookie());
        if (status != Status::ok) side.loans.pop_back();
    }

    Channel& any_channel(const Side& side) { return side.segment->channels[input_.below(4)]; }

    // Early in a channel's first cell or in the first ring, with about the sequence number that it has next.
    Slot& fill_any_slot(const Side& side) {
        const std::uint32_t start = input_.flag() ? 0 : any_channel(side).first_slot.load();
        const std::size_t offset = input_.below(cell_slots);
        Slot& slot = side.segment->slots[(start + offset) % side.segment->slots.size()];
        slot.sequence = input_.near(offset);
        other(side).segment->doorbell.rung = ~std::uint64_t{0};
        return slot;
    }

    void write_slot(const Side& side) {
        Slot& slot = fill_any_slot(side);
        slot.kind = input_.byte();
        std::ranges::copy(input_.take(input_.below(inline_size + 1)), slot.bytes.begin());
    }

    void write_return(const Side& side) {
        Slot& slot = fill_any_slot(side);
        slot.kind = static_cast<std::uint8_t>(SlotKind::returned);
        const Return returned{near_latest_loan(other(side)), near_latest_loan(side),
                              input_.near(input_.one_of(sizes)), input_.flag(), input_.flag()};
        std::memcpy(slot.bytes.data(), &returned, sizeof returned);
    }

    void write_chunk(const Side& side) {
        Slot& slot = fill_any_slot(side);
        slot.kind = static_cast<std::uint8_t>(SlotKind::chunk);
        // A command's id is generation * command_count + index. This is near command 0 in generations 0 to 3.
        const BufferedChunk chunk{input_.near(input_.below(4) * command_count),
                                  static_cast<std::uint32_t>(input_.near(input_.byte())),
                                  static_cast<std::uint32_t>(input_.near(input_.flag() ? buffer_count : 0))};
        std::memcpy(slot.bytes.data(), &chunk, sizeof chunk);
    }

    void write_channel(const Side& side) {
        Channel& channel = any_channel(side);
        ChannelState state = channel.state;
        state.generation = input_.near(state.generation);
        state.partner = input_.near(state.partner);
        state.cause = static_cast<Status>(input_.byte());
        channel.state = state;
        channel.first_slot = input_.near(channel.first_slot);
        channel.attention =
            static_cast<Attention>(input_.near(static_cast<std::uint64_t>(channel.attention.load())));
        channel.handled = input_.near(channel.handled);
        channel.refusal = static_cast<Status>(input_.byte());
        channel.doorbell_bit = input_.near(channel.doorbell_bit);
        channel.wants_progress = input_.byte();
    }

    void write_command(const Side& side) {
        Command& command = side.segment->commands[input_.below(commands_written)];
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

    void write_doorbell(const Side& side) {
        side.segment->doorbell.rung = input_.near(0);
        side.segment->doorbell.sleep = input_.byte();
        side.segment->closed = input_.flag() ? transport_id(side.number) : 0;
    }

    void hello(const Side& side) {
        const std::array attachments = {-1, side.memory.get(), other(side).memory.get(), STDERR_FILENO};
        const std::uint64_t from = input_.below(4);
        Hello any{transport_id(from),
                  {.from = address_of(from), .to = input_.near(address_of(side.number).incarnation)}};
        any.request.channel = input_.near(0);
        any.request.generation = input_.near(1);
        any.request.from.host = input_.near(1);
        Socket::connect(transport_id(side.number)).send(any, input_.one_of(attachments));
    }

    Input& input_;
    std::array<std::optional<Side>, 2> sides_;
};

void run(Input& input) {
    Scene scene(input);
    while (!input.empty()) scene.step();
    scene.finish();
}

std::vector<std::string> seeds() {
    constexpr int large = 6;
    constexpr int largest = 8;
    const std::string both = seed_of(Step::poll, 1, Step::poll, 0);
    const std::string polls = both + both + both;
    const std::string met = seed_of(Step::send, 0, 1, false, 0, polls);
    std::vector<std::string> all = {
        seed_of(met, Step::send, 0, 1, true, 63, polls, Step::arm, 1, Step::send, 0, 4, false, 5, polls),
        seed_of(met, Step::run_short, 1, Step::send, 0, 3, false, 3, polls, Step::run_short, 1, polls),
        seed_of(Step::send, 0, 1, false, 2, Step::abort, 0, Step::poll, 0, Step::send, 0, 1, false, 2, polls),
        seed_of(met, Step::drop, 1, Step::verify, 0, polls),
        seed_of(met, Step::write_channel, 0, 0, 0, 0, 0, 0, 0, 50, 0, 0, 0, Step::send, 0, 1, true, 9, polls),
        seed_of(met, Step::write_doorbell, 0, -1, 1, true, Step::verify, 1, polls),
    };
    for (const SlotKind kind : {SlotKind::chunk, SlotKind::buffered, SlotKind::jump, SlotKind::returned}) {
        all.push_back(
            seed_of(met, Step::write_slot, 0, false, 0, 1, 0, kind, 8, 0, 1, 0, 0, 9, 0, 0, 0, polls));
    }
    for (const int from : {1, 3}) all.push_back(seed_of(met, Step::hello, 0, from, 0, 1, 0, 0, 2, polls));
    for (const bool inward : {false, true}) {
        const std::string lent = seed_of(met, Step::expose, 1, large, !inward);
        const std::string copy = seed_of(Step::copy, 0, large, inward, 0, 0);
        const std::string withdraw = seed_of(Step::write_command, 1, 0, 0, 0, true, false, 0, 0, 0, 0);
        all.push_back(seed_of(lent, copy, polls, Step::revoke, 1));
        all.push_back(seed_of(lent, copy, withdraw, polls));
        all.push_back(seed_of(lent, Step::fail_attach, inward, copy, polls));
        all.push_back(seed_of(lent, copy, Step::write_return, 0, false, 0, 1, 0, 0, 0, 0, 0, large, 0, inward,
                              false, polls));
    }
    // The second large read from a peer is the first through the buffers.
    const std::string read = seed_of(Step::copy, 0, largest, true, 0, 0);
    const std::string twice = seed_of(met, Step::expose, 1, largest, false, read, polls, polls, read);
    all.push_back(seed_of(twice, polls, polls, polls, polls));
    all.push_back(seed_of(twice, Step::write_chunk, 1, false, 0, 1, 0, 2, 0, 0, 0, false, 0, polls));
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
