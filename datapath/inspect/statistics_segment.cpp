#include "datapath/inspect/statistics_segment.hpp"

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
    return fmt::format("{}{}-{}-{}-{}", prefix, version, has_progress_thread ? "auto" : "manual",
                       request_pipe, request_pipe_inode);
}

std::optional<Label> Label::parse(std::string_view name) {
    if (!name.starts_with(prefix)) return std::nullopt;
    const std::vector<std::string_view> parts = split(name.substr(prefix.size()), '-');
    const auto version = parse_number(parts.front());
    if (!version) return std::nullopt;
    if (*version != format_version) return Label{.version = *version};

    if (parts.size() != 4) return std::nullopt;
    const auto request_pipe = parse_number(parts[2]);
    const auto inode = parse_number(parts[3]);
    if (!request_pipe || !inode) return std::nullopt;
    return Label{.has_progress_thread = parts[1] == "auto",
                 .request_pipe = *request_pipe,
                 .request_pipe_inode = *inode};
}

std::unique_ptr<StatisticsSegment> StatisticsSegment::open(bool has_progress_thread) {
    auto segment = std::make_unique<StatisticsSegment>();
    int ends[2] = {-1, -1};
    segment->request_pipe_ =
        driver::PrivateDescriptor([&] { return pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 ? ends[0] : -1; });
    segment->pipe_writer_ = driver::PrivateDescriptor([&] { return ends[1]; });
    if (segment->request_pipe_ && !segment->pipe_writer_) close(ends[1]);

    struct stat pipe{};
    if (segment->request_pipe_ && segment->pipe_writer_ && fstat(ends[0], &pipe) == 0) {
        const Label label{.has_progress_thread = has_progress_thread,
                          .request_pipe = static_cast<std::uint64_t>(ends[0]),
                          .request_pipe_inode = pipe.st_ino};
        const std::string name = label.to_string();
        segment->memory_ = driver::PrivateDescriptor([&] { return memfd_create(name.c_str(), MFD_CLOEXEC); });
    }
    if (segment->memory_) return segment;
    logf(LogLevel::info, "braid stat will not see this domain: {}", std::strerror(errno));
    return nullptr;
}

bool StatisticsSegment::take_requests() const {
    std::array<char, 256> bytes{};
    return read(request_pipe(), bytes.data(), bytes.size()) > 0;
}

void StatisticsSegment::begin_answer() {
    ++header_.begun;
    write_header();
}

void StatisticsSegment::end_answer(const std::vector<EndpointSnapshot>& endpoints) {
    const std::vector<std::byte> snapshot = encode(endpoints);
    if (!write_at(sizeof header_, snapshot)) return;
    // The size goes first, because one write is not atomic for a reader.
    header_.size = snapshot.size();
    write_header();
    header_.ended = header_.begun;
    write_header();
}

void StatisticsSegment::write_header() const {
    write_at(0, std::as_bytes(std::span(&header_, 1)));
}

bool StatisticsSegment::write_at(std::uint64_t offset, ConstBytes bytes) const {
    // A write past this limit raises SIGXFSZ, which would end the program.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || offset + bytes.size() > limit.rlim_cur) return false;
    const ssize_t written = pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    return std::cmp_equal(written, bytes.size());
}

}  // namespace braid::inspect
