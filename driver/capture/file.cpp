#include "driver/capture/file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

#include "driver/log.hpp"

namespace braid::driver::capture {
namespace {

constexpr std::size_t buffer_size = 256 << 10;

struct FileHeader {
    std::uint32_t magic = 0xa1b2'3c4d;  ///< Times are in nanoseconds.
    std::uint16_t major_version = 2;
    std::uint16_t minor_version = 4;
    std::array<std::uint32_t, 2> reserved{};
    std::uint32_t max_packet_size = buffer_size;
    std::uint32_t link_type = 252;  ///< LINKTYPE_WIRESHARK_UPPER_PDU: each packet names its dissector.
};

struct RecordHeader {
    std::uint32_t seconds = 0;
    std::uint32_t nanoseconds = 0;
    std::uint32_t captured_size = 0;
    std::uint32_t original_size = 0;
};

/// Two options of that link type, each a big-endian tag and length: the dissector's name, and the end.
struct DissectorChoice {
    std::array<std::uint8_t, 4> name_option{0, 12, 0, 12};
    std::array<char, 12> name{'b', 'r', 'a', 'i', 'd', '_', 'l', 'i', 'n', 'k'};
    std::array<std::uint8_t, 4> end_option{};
};

template <class T>
ConstBytes bytes_of(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    return std::as_bytes(std::span(&value, 1));
}

}  // namespace

// The file holds payloads, and the nonces with which packets could be forged, so only its owner may read it.
File::File(std::string path)
    : path_(std::move(path)),
      descriptor_([this] { return open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); }) {
    if (!descriptor_) {
        const int error = errno;
        if (error != ENOSPC && error != EDQUOT) {
            throw Error(Status::invalid_argument,
                        fmt::format("BRAID_CAPTURE: cannot create '{}': {}", path_, std::strerror(error)));
        }
        stop(error);
        return;
    }
    // A write past this limit raises SIGXFSZ, which would end the program.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0) max_size_ = limit.rlim_cur;
    pending_.reserve(buffer_size);
    append(bytes_of(FileHeader{}));
    flush();
}

void File::add(Clock::time_point time, const Envelope& envelope, ConstBytes head, ConstBytes body) noexcept {
    const std::uint32_t size = sizeof(DissectorChoice) + sizeof envelope + head.size() + body.size();
    if (pending_.size() + sizeof(RecordHeader) + size > buffer_size) flush();
    if (has_stopped()) return;

    const std::int64_t nanoseconds = Duration(time.time_since_epoch()).count();
    append(bytes_of(RecordHeader{.seconds = static_cast<std::uint32_t>(nanoseconds / 1'000'000'000),
                                 .nanoseconds = static_cast<std::uint32_t>(nanoseconds % 1'000'000'000),
                                 .captured_size = size,
                                 .original_size = size}));
    append(bytes_of(DissectorChoice{}));
    append(bytes_of(envelope));
    append(head);
    append(body);
}

void File::flush() noexcept {
    if (size_ + pending_.size() > max_size_) return stop(EFBIG);
    for (ConstBytes rest = pending_; !rest.empty();) {
        const ssize_t written = write(descriptor_.get(), rest.data(), rest.size());
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return stop(errno);
        rest = rest.subspan(written);
    }
    size_ += pending_.size();
    pending_.clear();
}

void File::stop(int error) noexcept {
    const bool is_whole = size_ == 0 || ftruncate(descriptor_.get(), static_cast<off_t>(size_)) == 0;
    if (size_ == 0 && descriptor_) unlink(path_.c_str());
    logf(LogLevel::warn, "the capture in '{}' has stopped{}: {}; traffic goes on", path_,
         is_whole ? "" : " in the middle of a packet", std::strerror(error));
    descriptor_ = {};
    pending_.clear();
}

}  // namespace braid::driver::capture
