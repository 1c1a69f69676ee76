#include "efa-model/dma.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace efa_model {
namespace {

constexpr std::uint32_t longest_segment = 64 * 1024;
constexpr std::uint32_t sample_interval = 4096;
/// How often a sample must differ to count as stale. If the program is only changing the bytes, each
/// comparison differs with a chance of a quarter at most.
constexpr int looks_to_be_sure = 20;

using Sample = std::array<std::byte, 32>;
using Samples = std::array<Sample, longest_segment / sample_interval>;

iovec range_of(const Piece& piece) {
    return {reinterpret_cast<void*>(piece.address), piece.length};
}

/// A copy that stops short has met a bad page, and sets no errno.
bool is_whole(ssize_t copied, std::size_t wanted) {
    if (copied >= 0) errno = EFAULT;
    return copied == static_cast<ssize_t>(wanted);
}

/// `transfer` is pread or pwrite.
bool through_dmabuf(const Piece& piece, void* bytes, auto transfer) {
    const bool is_own = piece.pid == getpid();
    const File borrowed(is_own ? -1 : reopen(piece.pid, *piece.dmabuf, O_RDWR));
    if (!is_own && !borrowed) {
        // That is how /proc answers for a process that has ended.
        if (errno == ENOENT || errno == EACCES) errno = ESRCH;
        return false;
    }
    const int fd = is_own ? *piece.dmabuf : borrowed.fd();
    return is_whole(transfer(fd, bytes, piece.length, piece.address), piece.length);
}

bool read_mapped(const Piece& piece, void* into) {
    if (piece.dmabuf) return through_dmabuf(piece, into, pread);
    const iovec local{into, piece.length};
    const iovec remote = range_of(piece);
    return is_whole(process_vm_readv(piece.pid, &local, 1, &remote, 1, 0), piece.length);
}

bool write_mapped(const Piece& piece, void* from) {
    if (piece.dmabuf) return through_dmabuf(piece, from, pwrite);
    const iovec local{from, piece.length};
    const iovec remote = range_of(piece);
    return is_whole(process_vm_writev(piece.pid, &local, 1, &remote, 1, 0), piece.length);
}

Piece sample_of(const Piece& piece, std::uint32_t index) {
    const std::uint32_t offset = index * sample_interval;
    return piece.part(offset, std::min<std::uint32_t>(sizeof(Sample), piece.length - offset));
}

std::uint32_t samples_in(const Piece& piece) {
    return (piece.length + sample_interval - 1) / sample_interval;
}

/// Reads what the program sees at each sample's address.
bool read_samples(const Piece& piece, Samples& samples) {
    if (piece.dmabuf) {
        for (std::uint32_t index = 0; index < samples_in(piece); ++index) {
            if (!read_mapped(sample_of(piece, index), samples[index].data())) return false;
        }
        return true;
    }
    iovec remote[std::tuple_size_v<Samples>];
    iovec local{samples.data(), 0};
    for (std::uint32_t index = 0; index < samples_in(piece); ++index) {
        remote[index] = range_of(sample_of(piece, index));
        local.iov_len += remote[index].iov_len;
    }
    return is_whole(process_vm_readv(piece.pid, &local, 1, remote, samples_in(piece), 0), local.iov_len);
}

}  // namespace

void Dma::start() {
    if (reader_) return;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) fail("make a pipe");
    reader_.reset(ends[0]);
    writer_.reset(ends[1]);
    bounce_.resize(std::min<std::size_t>(longest_segment, fcntl(ends[0], F_GETPIPE_SZ)));
}

Dma::Result Dma::copy(std::span<const Piece> sources, std::span<const Piece> sinks) {
    Result result;
    auto sink = sinks.begin();
    std::uint32_t written = 0;
    for (const Piece& source : sources) {
        for (std::uint32_t read = 0; read < source.length;) {
            for (; written == sink->length; written = 0) ++sink;
            std::uint32_t size = std::min(source.length - read, sink->length - written);
            const bool has_dmabuf = source.dmabuf || sink->dmabuf;
            if (source.pins || sink->pins || has_dmabuf) size = std::min<std::uint32_t>(size, bounce_.size());
            if (!move(source.part(read, size), sink->part(written, size), result)) return {.error = errno};
            if (has_dmabuf) result.device_bytes += size;
            read += size;
            written += size;
        }
    }
    return result;
}

bool Dma::move(const Piece& source, const Piece& sink, Result& result) {
    if (!source.pins && !sink.pins) {
        if (source.dmabuf || sink.dmabuf) {
            return read_mapped(source, bounce_.data()) && write_mapped(sink, bounce_.data());
        }
        if (source.pid == getpid()) return write_mapped(sink, range_of(source).iov_base);
        return read_mapped(source, range_of(sink).iov_base);
    }
    if (fill_pipe(source) && drain_pipe(sink)) return look_for_stale_pages(source, sink, result);
    const int error = errno;
    [[maybe_unused]] const ssize_t left_in_pipe = read(reader_.fd(), bounce_.data(), bounce_.size());
    errno = error;
    return false;
}

bool Dma::fill_pipe(const Piece& source) {
    if (source.pins) return source.pins->to_pipe(writer_.fd(), source.slot, source.address, source.length);
    return read_mapped(source, bounce_.data()) &&
           is_whole(write(writer_.fd(), bounce_.data(), source.length), source.length);
}

bool Dma::drain_pipe(const Piece& sink) {
    if (sink.pins) return sink.pins->from_pipe(reader_.fd(), sink.slot, sink.address, sink.length);
    return is_whole(read(reader_.fd(), bounce_.data(), sink.length), sink.length) &&
           write_mapped(sink, bounce_.data());
}

// After a copy, both programs see the same bytes, unless one is changing them or has mapped other pages at a
// registered address.
bool Dma::look_for_stale_pages(const Piece& source, const Piece& sink, Result& result) {
    Samples sent{};
    Samples arrived{};
    if (!read_samples(source, sent) || !read_samples(sink, arrived)) return false;
    for (std::uint32_t index = 0; index < samples_in(source); ++index) {
        if (sent[index] == arrived[index]) continue;
        result.stale_source = result.stale_source || is_stale(sample_of(source, index));
        result.stale_sink = result.stale_sink || is_stale(sample_of(sink, index));
    }
    return true;
}

bool Dma::is_stale(const Piece& sample) {
    if (!sample.pins) return false;
    Sample first{};
    for (int look = 0; look < looks_to_be_sure; ++look) {
        Sample pinned{};
        Sample mapped{};
        if (!fill_pipe(sample) || read(reader_.fd(), pinned.data(), pinned.size()) < 0) return false;
        if (look == 0) first = pinned;
        if (!read_mapped(sample, mapped.data()) || pinned != first || mapped == pinned) return false;
    }
    return true;
}

}  // namespace efa_model
