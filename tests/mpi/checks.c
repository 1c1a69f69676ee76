// An MPI program that checks every value it moves. Its arguments name the parts to run.
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

enum { threads = 4, rounds = 12, block = 6000 };

static int rank, ranks, next, previous;

static void check(int holds, const char* text, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, line %d: not so: %s\n", rank, line, text);
    exit(1);
}

static void find_neighbours(MPI_Comm comm) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

static uint32_t word(int seed, int index) {
    return (uint32_t)seed * 2654435761u + (uint32_t)index * 40503u + 1;
}

static uint32_t* words(int count, int seed) {
    uint32_t* data = malloc((count + 1) * sizeof *data);
    CHECK(data != NULL);
    for (int index = 0; index < count; ++index) data[index] = word(seed, index);
    return data;
}

static int has_words(const uint32_t* data, int count, int seed) {
    for (int index = 0; index < count; ++index) {
        if (data[index] != word(seed, index)) return 0;
    }
    return 1;
}

// Around the ring: first with the receive posted, then unexpected and found by a probe.
static void pass_on(MPI_Comm comm, int count, int tag) {
    uint32_t* out = words(count, rank + tag);
    uint32_t* in = words(count, -1);
    MPI_Request request;
    MPI_Irecv(in, count, MPI_UINT32_T, previous, tag, comm, &request);
    MPI_Ssend(out, count, MPI_UINT32_T, next, tag, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has_words(in, count, previous + tag));

    MPI_Message message;
    MPI_Status status;
    int probed = -1;
    memset(in, 0, count * sizeof *in);
    MPI_Isend(out, count, MPI_UINT32_T, next, tag, comm, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, tag, comm, &message, &status);
    MPI_Get_count(&status, MPI_UINT32_T, &probed);
    CHECK(probed == count && status.MPI_SOURCE == previous);
    MPI_Mrecv(in, count, MPI_UINT32_T, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(has_words(in, count, previous + tag));
    free(out);
    free(in);
}

// malloc gives out the same addresses again, with new pages. Open MPI's own memory hooks see the same calls.
static void fresh_pages(void) {
    enum { count = 64 << 10 };
    CHECK(mallopt(M_MMAP_THRESHOLD, 64 << 10) == 1);
    for (int round = 0; round < 6; ++round) pass_on(MPI_COMM_WORLD, count, round);

    uint32_t* in = mmap(NULL, 4 * count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(in != MAP_FAILED);
    for (int round = 0; round < 4; ++round) {
        uint32_t* out = words(count, rank + round);
        MPI_Sendrecv(out, count, MPI_UINT32_T, next, 0, in, count, MPI_UINT32_T, previous, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(has_words(in, count, previous + round));
        CHECK(madvise(in, 4 * count, MADV_DONTNEED) == 0);
        free(out);
    }
    munmap(in, 4 * count);

    // On x86-64, Open MPI's hook starts with `movabs ..., %r11`.
    const unsigned char* code = dlsym(dlopen("libc.so.6", RTLD_NOW), "munmap");
    const int is_hooked = memcmp(code, "\x49\xbb", 2) == 0;
    printf("munmap is %s\n", is_hooked ? "hooked" : "libc's own");
}

static void point_to_point(void) {
    const int counts[] = {0, 1, 300, 1024, 1025, 20000, 500000};
    for (int index = 0; index < COUNT(counts); ++index) pass_on(MPI_COMM_WORLD, counts[index], index);

    // Small messages must not overtake large ones.
    enum { burst = 40 };
    uint32_t* out = words(block, rank);
    uint32_t* in = words(block, -1);
    MPI_Request requests[burst];
    MPI_Status statuses[burst];
    for (int tag = 0; tag < burst; ++tag) {
        MPI_Isend(out, tag % 2 ? 1 : block, MPI_UINT32_T, next, tag, MPI_COMM_WORLD, &requests[tag]);
    }
    for (int tag = 0; tag < burst; ++tag) {
        MPI_Recv(in, block, MPI_UINT32_T, previous, MPI_ANY_TAG, MPI_COMM_WORLD, statuses);
        CHECK(statuses[0].MPI_TAG == tag && has_words(in, tag % 2 ? 1 : block, previous));
    }
    MPI_Waitall(burst, requests, statuses);

    int cancelled = 0;
    MPI_Irecv(in, 1, MPI_UINT32_T, previous, 999, MPI_COMM_WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, statuses);
    MPI_Test_cancelled(statuses, &cancelled);
    CHECK(cancelled);
    free(out);
    free(in);
}

static void all_to_all_on(MPI_Comm comm, int count) {
    uint32_t* out = words(count * ranks, rank);
    uint32_t* in = words(count * ranks, -1);
    MPI_Alltoall(out, count, MPI_UINT32_T, in, count, MPI_UINT32_T, comm);
    for (int index = 0; index < count * ranks; ++index) {
        CHECK(in[index] == word(index / count, rank * count + index % count));
    }
    free(out);
    free(in);
}

// Blocks that share packets, that follow their request, and that wait for their receive.
static void all_to_all(void) {
    const int counts[] = {1, 1000, 20000};
    for (int index = 0; index < COUNT(counts); ++index) all_to_all_on(MPI_COMM_WORLD, counts[index]);
}

static void collectives_on(MPI_Comm comm) {
    enum { count = 30000 };
    uint32_t* data = words(count, rank);
    uint32_t* sums = words(count, -1);
    MPI_Allreduce(data, sums, count, MPI_UINT32_T, MPI_SUM, comm);
    for (int index = 0; index < count; ++index) {
        for (int other = 0; other < ranks; ++other) sums[index] -= word(other, index);
        CHECK(sums[index] == 0);
    }
    MPI_Bcast(data, count, MPI_UINT32_T, ranks - 1, comm);
    CHECK(has_words(data, count, ranks - 1));

    all_to_all_on(comm, block);
    MPI_Barrier(comm);
    free(data);
    free(sums);
}

static void collectives(void) {
    collectives_on(MPI_COMM_WORLD);
}

// Each thread has a block of the next rank's window. The two words after the blocks are rank 0's counters.
static MPI_Win window;
enum { tickets_at = threads * block, total_at = tickets_at + 1, window_words = total_at + 1 };

static int seed_of(int origin, int thread, int round) {
    return (origin * threads + thread) * rounds + round;
}

// Before 4.1.6, Open MPI counts an RMA operation only after it has posted it, so a flush that runs meanwhile
// can return early (https://github.com/open-mpi/ompi/issues/11654). There, no flush overlaps a post.
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION < 40106
static pthread_rwlock_t post_lock = PTHREAD_RWLOCK_INITIALIZER;
#define POST(call) (pthread_rwlock_wrlock(&post_lock), call, pthread_rwlock_unlock(&post_lock))
#define FLUSH(call) (pthread_rwlock_rdlock(&post_lock), call, pthread_rwlock_unlock(&post_lock))
#else
#define POST(call) call
#define FLUSH(call) call
#endif

static void* use_window(void* argument) {
    const int thread = (int)(intptr_t)argument;
    const uint32_t one = 1;
    uint32_t last_ticket = 0;
    for (int round = 0; round < rounds; ++round) {
        const int count = round % 2 ? block : 7;
        uint32_t* out = words(count, seed_of(rank, thread, round));
        uint32_t* in = words(count, -1);
        POST(MPI_Put(out, count, MPI_UINT32_T, next, thread * block, count, MPI_UINT32_T, window));
        FLUSH(MPI_Win_flush(next, window));
        POST(MPI_Get(in, count, MPI_UINT32_T, next, thread * block, count, MPI_UINT32_T, window));
        FLUSH(MPI_Win_flush(next, window));
        CHECK(has_words(in, count, seed_of(rank, thread, round)));

        uint32_t ticket = 0;
        POST(MPI_Fetch_and_op(&one, &ticket, MPI_UINT32_T, 0, tickets_at, MPI_SUM, window));
        POST(MPI_Accumulate(&one, 1, MPI_UINT32_T, 0, total_at, 1, MPI_UINT32_T, MPI_SUM, window));
        FLUSH(MPI_Win_flush(0, window));
        CHECK(round == 0 || ticket > last_ticket);
        last_ticket = ticket;
        free(out);
        free(in);
    }
    return NULL;
}

static void one_sided(void) {
    uint32_t* memory = calloc(window_words, sizeof *memory);
    MPI_Win_create(memory, window_words * sizeof *memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_lock_all(0, window);
    pthread_t workers[threads];
    for (intptr_t thread = 0; thread < threads; ++thread) {
        CHECK(pthread_create(&workers[thread], NULL, use_window, (void*)thread) == 0);
    }
    for (int thread = 0; thread < threads; ++thread) pthread_join(workers[thread], NULL);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    for (int thread = 0; thread < threads; ++thread) {
        CHECK(has_words(memory + thread * block, block, seed_of(previous, thread, rounds - 1)));
    }
    const uint32_t due = rank == 0 ? ranks * threads * rounds : 0;
    CHECK(memory[tickets_at] == due && memory[total_at] == due);
    free(memory);
}

static void shared_window(void) {
    MPI_Comm host;
    MPI_Win shared;
    MPI_Aint bytes = 0;
    int *own, *neighbours, unit = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    find_neighbours(host);
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, host, &own, &shared);
    *own = rank + 10;
    MPI_Win_fence(0, shared);
    MPI_Win_shared_query(shared, next, &bytes, &unit, &neighbours);
    CHECK(*neighbours == next + 10);
    printf("%d ranks share this host\n", ranks);
    MPI_Win_free(&shared);
    MPI_Comm_free(&host);
    find_neighbours(MPI_COMM_WORLD);
}

// With no MPI_Init at all.
static void sessions(void) {
#ifdef MPI_SESSION_NULL
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "braid.checks", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    find_neighbours(comm);
    pass_on(comm, 300000, 1);
    collectives_on(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
#else
    CHECK(!"this MPI has sessions");
#endif
}

int main(int count, char** arguments) {
    CHECK(count > 1);
    if (strcmp(arguments[1], "sessions") == 0) {
        sessions();
        puts("sessions passed");
        return 0;
    }

    const struct {
        const char* name;
        void (*run)(void);
    } parts[] = {
        {"point-to-point", point_to_point}, {"fresh-pages", fresh_pages}, {"collectives", collectives},
        {"all-to-all", all_to_all},         {"one-sided", one_sided},     {"shared-window", shared_window},
    };

    int threading = MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading);
    CHECK(threading == MPI_THREAD_MULTIPLE);
    find_neighbours(MPI_COMM_WORLD);
    for (int argument = 1; argument < count; ++argument) {
        int part = 0;
        while (part < COUNT(parts) && strcmp(parts[part].name, arguments[argument]) != 0) ++part;
        CHECK(part < COUNT(parts));
        parts[part].run();
        MPI_Barrier(MPI_COMM_WORLD);
        printf("%s passed\n", parts[part].name);
        fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
