#include "datapath/inspect/board.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "datapath/inspect/snapshot.hpp"
#include "driver/log.hpp"
#include "driver/text.hpp"

namespace braid::inspect {

std::string Label::to_string() const {
    return fmt::format("{}{}-{}-{}-{}", prefix, version, has_keeper ? "auto" : "manual", doorbell,
                       doorbell_inode);
}

std::optional<Label> Label::parse(std::string_view name) {
    if (!name.starts_with(prefix)) return std::nullopt;
    const std::vector<std::string_view> parts = split(name.substr(prefix.size()), '-');
    const auto version = parse_number(parts.front());
    if (!version) return std::nullopt;
    if (*version != format_version) return Label{.version = *version};

    if (parts.size() != 4) return std::nullopt;
    const auto doorbell = parse_number(parts[2]);
    const auto inode = parse_number(parts[3]);
    if (!doorbell || !inode) return std::nullopt;
    return Label{.has_keeper = parts[1] == "auto", .doorbell = *doorbell, .doorbell_inode = *inode};
}

std::unique_ptr<Board> Board::open(bool has_keeper) {
    auto board = std::make_unique<Board>();
    int ends[2] = {-1, -1};
    board->doorbell_ =
        driver::PrivateDescriptor([&] { return pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 ? ends[0] : -1; });
    board->button_ = driver::PrivateDescriptor([&] { return ends[1]; });

    struct stat pipe{};
    if (board->doorbell_ && board->button_ && fstat(ends[0], &pipe) == 0) {
        const Label label{.has_keeper = has_keeper,
                          .doorbell = static_cast<std::uint64_t>(ends[0]),
                          .doorbell_inode = pipe.st_ino};
        const std::string name = label.to_string();
        board->memory_ = driver::PrivateDescriptor([&] { return memfd_create(name.c_str(), MFD_CLOEXEC); });
    }
    if (board->memory_) return board;
    logf(LogLevel::info, "braid stat will not see this domain: {}", std::strerror(errno));
    return nullptr;
}

bool Board::take_questions() const {
    std::array<char, 256> rings{};
    return read(doorbell(), rings.data(), rings.size()) > 0;
}

void Board::begin_answer() {
    ++heading_.begun;
    write_heading();
}

void Board::end_answer(const std::vector<EndpointSnapshot>& endpoints) {
    const std::vector<std::byte> snapshot = encode(endpoints);
    if (!write_at(sizeof heading_, snapshot)) return;
    // The size goes first, because one write is not atomic for a reader.
    heading_.size = snapshot.size();
    write_heading();
    heading_.ended = heading_.begun;
    write_heading();
}

void Board::write_heading() const {
    write_at(0, std::as_bytes(std::span(&heading_, 1)));
}

bool Board::write_at(std::uint64_t offset, ConstBytes bytes) const {
    // A write past this limit raises SIGXFSZ, which would end the program.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || offset + bytes.size() > limit.rlim_cur) return false;
    const ssize_t written = pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    return std::cmp_equal(written, bytes.size());
}

}  // namespace braid::inspect
