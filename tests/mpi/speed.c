// Between two ranks, in about two seconds: the median one-way time of 8 bytes, the rate of 8-byte
// messages and the bandwidth of 1 MiB ones, as one line of JSON. Each message is spot-checked.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { data_tag, control_tag, most_samples = 1 << 22, widest_window = 256 };

// For each of the three measurements. The first fifth warms up.
static const double seconds = 0.6;

static int leads, peer;

static void check(int holds, const char* complaint) {
    if (holds) return;
    fprintf(stderr, "speed: %s\n", complaint);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void send_word(uint64_t word, int tag) {
    MPI_Send(&word, 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD);
}

static uint64_t receive_word(int tag) {
    uint64_t word = 0;
    MPI_Recv(&word, 1, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return word;
}

static int ascending(const void* left, const void* right) {
    const double difference = *(const double*)left - *(const double*)right;
    return (difference > 0) - (difference < 0);
}

static void echo(void) {
    for (uint64_t word; (word = receive_word(data_tag)) != 0;) send_word(word, data_tag);
}

static double median_one_way(void) {
    static double samples[most_samples];
    size_t count = 0;
    const double start = MPI_Wtime();
    double now = start;
    for (uint64_t round = 1; count == 0 || (count < most_samples && now < start + seconds); ++round) {
        const double before = now;
        send_word(round, data_tag);
        check(receive_word(data_tag) == round, "an echo was wrong");
        now = MPI_Wtime();
        if (before > start + seconds / 5) samples[count++] = (now - before) / 2;
    }
    send_word(0, data_tag);
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

// The receiver posts a window, says so, and learns whether it will be used. The last word is the stamp.
static void drain(uint64_t* buffer, size_t words, int window) {
    MPI_Request requests[widest_window];
    for (uint64_t stamp = 1, more = 1; more;) {
        for (int slot = 0; slot < window; ++slot) {
            MPI_Irecv(buffer + slot * words, (int)words, MPI_UINT64_T, peer, data_tag, MPI_COMM_WORLD,
                      &requests[slot]);
        }
        send_word(0, control_tag);
        more = receive_word(control_tag);
        for (int slot = 0; slot < window && !more; ++slot) MPI_Cancel(&requests[slot]);
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        for (int slot = 0; slot < window && more; ++slot) {
            check(buffer[(slot + 1) * words - 1] == stamp++, "a message was wrong");
        }
    }
}

static double fill(uint64_t* buffer, size_t words, int window) {
    MPI_Request requests[widest_window];
    const double start = MPI_Wtime();
    double timed_from = 0;
    uint64_t timed_rounds = 0;
    for (uint64_t stamp = 1;;) {
        receive_word(control_tag);
        const double now = MPI_Wtime();
        if (timed_from != 0) {
            ++timed_rounds;
        } else if (now > start + seconds / 5) {
            timed_from = now;
        }
        const int more = timed_rounds == 0 || now < start + seconds;
        send_word(more, control_tag);
        if (!more) return (double)timed_rounds * window / (now - timed_from);

        for (int slot = 0; slot < window; ++slot) {
            buffer[(slot + 1) * words - 1] = stamp++;
            MPI_Isend(buffer + slot * words, (int)words, MPI_UINT64_T, peer, data_tag, MPI_COMM_WORLD,
                      &requests[slot]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    }
}

// Messages a second, on the leading rank.
static double stream(size_t bytes, int window) {
    const size_t words = bytes / sizeof(uint64_t);
    uint64_t* buffer = malloc(bytes * window);
    check(buffer != NULL, "out of memory");
    // Untouched pages would all be the one page of zeros, which is always in cache.
    for (size_t index = 0; index < words * window; ++index) buffer[index] = index;
    double rate = 0;
    if (leads) {
        rate = fill(buffer, words, window);
    } else {
        drain(buffer, words, window);
    }
    free(buffer);
    return rate;
}

int main(void) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(ranks == 2, "run it with two ranks");
    leads = rank == 0;
    peer = 1 - rank;

    double one_way = 0;
    if (leads) {
        one_way = median_one_way();
    } else {
        echo();
    }
    const double rate = stream(8, widest_window);
    const double bandwidth = stream(1 << 20, 8) * (1 << 20);
    if (leads) {
        printf("{\"latency_us\": %.3f, \"million_messages_per_s\": %.3f, \"megabytes_per_s\": %.1f}\n",
               one_way * 1e6, rate / 1e6, bandwidth / 1e6);
    }
    MPI_Finalize();
    return 0;
}
