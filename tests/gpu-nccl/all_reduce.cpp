// One of the two ranks of a NCCL all-reduce, whose every element is checked. scripts/test-gpu builds and runs
// it.
//
//     all-reduce RANK FILE
//
// Rank 0 puts the communicator's id in FILE, for rank 1. Both use the first visible GPU.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int ranks = 2;

void check(cudaError_t result, const std::string& call) {
    if (result != cudaSuccess) throw std::runtime_error(call + ": " + cudaGetErrorString(result));
}

void check(ncclResult_t result, const std::string& call) {
    if (result != ncclSuccess) throw std::runtime_error(call + ": " + ncclGetErrorString(result));
}

ncclUniqueId publish_id(const std::string& path) {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    // The file appears whole.
    const std::string draft = path + ".draft";
    if (!std::ofstream(draft).write(id.internal, sizeof id.internal).flush())
        throw std::runtime_error("cannot write " + draft);
    std::filesystem::rename(draft, path);
    return id;
}

ncclUniqueId await_id(const std::string& path) {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    ncclUniqueId id{};
    while (!std::ifstream(path).read(id.internal, sizeof id.internal)) {
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error("rank 0 gave no id in " + path);
        std::this_thread::sleep_for(10ms);
    }
    return id;
}

/// It depends on all three, so that an element that is stale, moved or counted twice shows.
std::uint32_t contribution(int rank, std::size_t count, std::size_t index) {
    const std::uint64_t mixed = ((count << 32) + index * ranks + rank + 1) * 0x9e37'79b9'7f4a'7c15;
    return mixed >> 32;
}

/// Returns the size of the data, in bytes.
std::size_t reduce_and_check(ncclComm_t communicator, cudaStream_t stream, int rank, std::size_t count) {
    std::vector<std::uint32_t> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = contribution(rank, count, i);
    const std::size_t size = count * sizeof values[0];

    void* buffer = nullptr;
    check(cudaMalloc(&buffer, size), "cudaMalloc");
    check(cudaMemcpyAsync(buffer, values.data(), size, cudaMemcpyHostToDevice, stream), "cudaMemcpyAsync");
    check(ncclAllReduce(buffer, buffer, count, ncclUint32, ncclSum, communicator, stream), "ncclAllReduce");
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    check(cudaMemcpy(values.data(), buffer, size, cudaMemcpyDeviceToHost), "cudaMemcpy");
    check(cudaFree(buffer), "cudaFree");

    for (std::size_t i = 0; i < count; ++i) {
        const std::uint32_t sum = contribution(0, count, i) + contribution(1, count, i);
        if (values[i] == sum) continue;
        throw std::runtime_error("element " + std::to_string(i) + " of " + std::to_string(count) + " is " +
                                 std::to_string(values[i]) + " in place of " + std::to_string(sum));
    }
    return size;
}

void run(int rank, const std::string& id_path) {
    check(cudaSetDevice(0), "cudaSetDevice");
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream), "cudaStreamCreate");
    ncclComm_t communicator = nullptr;
    const ncclUniqueId id = rank == 0 ? publish_id(id_path) : await_id(id_path);
    check(ncclCommInitRank(&communicator, ranks, id, rank), "ncclCommInitRank");

    std::size_t bytes = 0;
    for (const std::size_t count : {1, 1000, 65'537, 1 << 20, (8 << 20) + 3})
        bytes += reduce_and_check(communicator, stream, rank, count);

    // The plugin now closes its endpoints, and Braid logs what they carried.
    check(ncclCommDestroy(communicator), "ncclCommDestroy");
    check(cudaStreamDestroy(stream), "cudaStreamDestroy");
    std::printf("all-reduce: checked %zu bytes\n", bytes);
}

}  // namespace

int main(int count, char** arguments) {
    const std::string rank = count == 3 ? arguments[1] : "";
    if (rank != "0" && rank != "1") {
        std::fputs("usage: all-reduce 0|1 FILE\n", stderr);
        return 2;
    }
    try {
        run(std::stoi(rank), arguments[2]);
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "all-reduce: %s\n", error.what());
        return 1;
    }
}
